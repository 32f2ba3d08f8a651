SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
INSERT INTO pgweave.backends VALUES (12670, '2026-12-31 06:04:23.082506+00', 1791708376);
INSERT INTO pgweave.backends VALUES (12675, '2026-12-31 06:04:23.305285+00', 1791708376);
INSERT INTO pgweave.backends VALUES (12724, '2026-12-31 06:04:25.682665+00', 1791708376);
INSERT INTO pgweave.backends VALUES (12743, '2026-12-31 06:04:26.256226+00', 1791708376);
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:2:12675:1791708376:fb1982a1437ca68317934d1de55b4fa2', true, '2026-12-31 06:04:23.988952+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:2:12675:1791708376:aa7927d1a9d05c35b0a3f8a1e96c45f4', true, '2026-12-31 06:04:24.063397+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:2:12675:1791708376:72e33684ceb8fab0456c3cdf3f79f67d', true, '2026-12-31 06:04:24.103832+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:2:12724:1791708376:b37e89a58c3d32547f23882d1d7acc12', true, '2026-12-31 06:04:26.689577+00');
INSERT INTO pgweave.departures VALUES ('789', 17523, 17523, '(0,3)', '777', 1, 17516, '(0,12)', '787');
INSERT INTO pgweave.departures VALUES ('789', 17562, 17562, '(0,3)', '779', 1, 17554, '(0,9)', '787');
INSERT INTO pgweave.departures VALUES ('795', 17523, 17523, '(0,15)', '789', 0, 17502, '(0,18)', '791');
INSERT INTO pgweave.departures VALUES ('795', 17523, 17523, '(0,16)', '789', 0, 17502, '(0,19)', '791');
INSERT INTO pgweave.departures VALUES ('795', 17523, 17523, '(0,17)', '789', 1, 17516, '(0,15)', '793');
INSERT INTO pgweave.departures VALUES ('795', 17523, 17523, '(0,18)', '789', 1, 17516, '(0,16)', '793');
INSERT INTO pgweave.departures VALUES ('795', 17562, 17562, '(0,12)', '789', 0, 17546, '(0,12)', '791');
INSERT INTO pgweave.departures VALUES ('795', 17562, 17562, '(0,13)', '789', 0, 17546, '(0,13)', '791');
INSERT INTO pgweave.departures VALUES ('795', 17562, 17562, '(0,14)', '789', 1, 17554, '(0,10)', '793');
INSERT INTO pgweave.departures VALUES ('795', 17562, 17562, '(0,15)', '789', 1, 17554, '(0,11)', '793');
INSERT INTO pgweave.identity VALUES ('b2959c36c8d5bcc4', 2, 's2', 5);
INSERT INTO pgweave.index_1 VALUES (15, 15);
INSERT INTO pgweave.index_1 VALUES (18, 18);
INSERT INTO pgweave.index_1 VALUES (19, 19);
INSERT INTO pgweave.index_1 VALUES (20, 20);
INSERT INTO pgweave.index_1 VALUES (29, 29);
INSERT INTO pgweave.index_1 VALUES (4, 4);
INSERT INTO pgweave.index_1 VALUES (104, 104);
INSERT INTO pgweave.index_1 VALUES (102, 102);
INSERT INTO pgweave.installation VALUES (5, '\x806e591bd7ec5ef21642762922d1a9785bfffd07e8d0bcfd26ba8399f9e12d97');
INSERT INTO pgweave.proxies VALUES (1791708376, '\x84427c84566bc591fb5e60e75b631f66908c04b8b75fc036547edb68fc0c9633', 9);
INSERT INTO pgweave.waits VALUES (1791708376, '[{"id":546894353,"began":18446744073709551615,"since":1798697065278403,"backends":[[0,12672],[1,12674],[2,12675]],"yields":null,"write_yields":null}]', '2026-12-31 06:04:26.431907+00');
INSERT INTO public.boats VALUES (22, 22, 'red');
INSERT INTO public.boats VALUES (24, 24, 'red');
INSERT INTO public.boats VALUES (105, 105, 'green');
INSERT INTO public.boats VALUES (106, 106, 'green');
INSERT INTO public.colours VALUES ('red');
INSERT INTO public.colours VALUES ('white');
INSERT INTO public.colours VALUES ('green');
INSERT INTO public.sails VALUES (22, 22);
INSERT INTO public.sails VALUES (24, 24);
INSERT INTO public.tides VALUES (1, -1);
INSERT INTO public.tides VALUES (2, -2);
INSERT INTO public.tides VALUES (3, -3);
INSERT INTO public.tides VALUES (4, -4);
INSERT INTO public.tides VALUES (5, -5);
INSERT INTO public.tides VALUES (6, -6);
INSERT INTO public.tides VALUES (7, -7);
INSERT INTO public.tides VALUES (8, -8);
INSERT INTO public.tides VALUES (9, -9);
SELECT pg_catalog.setval('pgweave.trail_position_seq', 1, false);
SELECT pg_catalog.setval('public.boats_boat_seq', 1, false);
SET default_tablespace = '';
ALTER TABLE ONLY pgweave.backends
    ADD CONSTRAINT backends_pkey PRIMARY KEY (pid);
ALTER TABLE ONLY pgweave.change_order
    ADD CONSTRAINT change_order_pkey PRIMARY KEY (xid, relation, place, is_insert);
ALTER TABLE ONLY pgweave.changes
    ADD CONSTRAINT changes_pkey PRIMARY KEY (xid, "position");
ALTER TABLE ONLY pgweave.decisions
    ADD CONSTRAINT decisions_pkey PRIMARY KEY (gid);
ALTER TABLE ONLY pgweave.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (xid, "position");
ALTER TABLE ONLY pgweave.installation
    ADD CONSTRAINT installation_pkey PRIMARY KEY (format);
ALTER TABLE ONLY pgweave.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY pgweave.loads
    ADD CONSTRAINT loads_pkey PRIMARY KEY (proxy);
ALTER TABLE ONLY pgweave.map
    ADD CONSTRAINT map_pkey PRIMARY KEY (version);
ALTER TABLE ONLY pgweave.orphan_loads
    ADD CONSTRAINT orphan_loads_pkey PRIMARY KEY (index);
ALTER TABLE ONLY pgweave.proxies
    ADD CONSTRAINT proxies_pkey PRIMARY KEY (proxy);
ALTER TABLE ONLY pgweave.strays
    ADD CONSTRAINT strays_pkey PRIMARY KEY (xid, "position");
ALTER TABLE ONLY pgweave.switched
    ADD CONSTRAINT switched_pkey PRIMARY KEY (epoch, spread, part);
ALTER TABLE ONLY pgweave.trail
    ADD CONSTRAINT trail_pkey PRIMARY KEY (epoch, freight, "position");
ALTER TABLE ONLY pgweave.unseen
    ADD CONSTRAINT unseen_pkey PRIMARY KEY (gid);
ALTER TABLE ONLY pgweave.waits
    ADD CONSTRAINT waits_pkey PRIMARY KEY (proxy);
ALTER TABLE ONLY public.boats
    ADD CONSTRAINT boats_pkey PRIMARY KEY (boat);
ALTER TABLE ONLY public.colours
    ADD CONSTRAINT colours_pkey PRIMARY KEY (colour);
ALTER TABLE ONLY public.tides
    ADD CONSTRAINT tides_pkey PRIMARY KEY (hour);
CREATE INDEX cargo_epoch_freight_part_span_idx ON pgweave.cargo USING btree (epoch, freight, part, span);
CREATE INDEX departures_relation_place_idx ON pgweave.departures USING btree (relation, place);
CREATE INDEX departures_root_xid_idx ON pgweave.departures USING btree (root, xid);
CREATE UNIQUE INDEX index_1_key ON pgweave.index_1 USING btree (c1);
CREATE CONSTRAINT TRIGGER entries_taken AFTER INSERT ON pgweave.entries DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (((NOT new.logged) AND pgweave.note_queued(new.tableoid, new.ctid))) EXECUTE FUNCTION pgweave.assert_applied();
ALTER TABLE pgweave.entries ENABLE ALWAYS TRIGGER entries_taken;
CREATE CONSTRAINT TRIGGER strays_taken AFTER INSERT ON pgweave.strays DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (pgweave.note_queued(new.tableoid, new.ctid)) EXECUTE FUNCTION pgweave.assert_taken();
ALTER TABLE pgweave.strays ENABLE ALWAYS TRIGGER strays_taken;
CREATE TRIGGER " pgweave_guard_1" AFTER INSERT OR UPDATE ON public.boats FOR EACH ROW WHEN (((current_setting('pgweave.moving'::text, true) = 'on'::text) AND (NOT pgweave.belongs((16)::bigint, 2, COALESCE(int4(int8mod(int8pl(int8mod(hashint8extended((new.harbour)::bigint, '8816678312871386365'::bigint), (12)::bigint), (
        CASE
            WHEN int8lt(hashint8extended((new.harbour)::bigint, '8816678312871386365'::bigint), '-5305509591434766563'::bigint) THEN 27
            ELSE 23
        END)::bigint), (12)::bigint)), 0), ('000000000001'::"bit")::bit varying, ('001000001011'::"bit")::bit varying)))) EXECUTE FUNCTION pgweave.note_stray();
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_guard_1";
CREATE TRIGGER " pgweave_guard_1" AFTER UPDATE OF hour ON public.tides FOR EACH ROW WHEN (((current_setting('pgweave.moving'::text, true) = 'on'::text) AND (NOT (get_bit('100'::"bit",
        CASE
            WHEN
            CASE
                WHEN (new.hour = '20'::bigint) THEN true
                ELSE COALESCE((new.hour > '20'::bigint), true)
            END THEN 2
            ELSE
            CASE
                WHEN
                CASE
                    WHEN (new.hour = '10'::bigint) THEN true
                    ELSE COALESCE((new.hour > '10'::bigint), true)
                END THEN 1
                ELSE 0
            END
        END) = 1)))) EXECUTE FUNCTION pgweave.note_stray();
ALTER TABLE public.tides ENABLE ALWAYS TRIGGER " pgweave_guard_1";
CREATE TRIGGER " pgweave_guard_1_insert" AFTER INSERT ON public.sails FOR EACH ROW EXECUTE FUNCTION pgweave.generated_465f0feca931ed77e02b853b('away');
ALTER TABLE public.sails ENABLE ALWAYS TRIGGER " pgweave_guard_1_insert";
CREATE TRIGGER " pgweave_guard_1_update" AFTER UPDATE OF harbour ON public.boats FOR EACH ROW WHEN (record_image_ne(ROW(old.harbour), ROW(new.harbour))) EXECUTE FUNCTION pgweave.generated_b939b2e9728f9c83b3511226('away');
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_guard_1_update";
CREATE TRIGGER " pgweave_guard_1_update" AFTER UPDATE OF boat ON public.sails FOR EACH ROW WHEN (record_image_ne(ROW(old.boat), ROW(new.boat))) EXECUTE FUNCTION pgweave.generated_465f0feca931ed77e02b853b('away');
ALTER TABLE public.sails ENABLE ALWAYS TRIGGER " pgweave_guard_1_update";
CREATE TRIGGER " pgweave_guard_2" AFTER INSERT OR UPDATE ON public.boats FOR EACH ROW WHEN ((current_setting('pgweave.moving'::text, true) = 'on'::text)) EXECUTE FUNCTION pgweave.delete_stray();
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_guard_2";
CREATE TRIGGER " pgweave_guard_2" AFTER UPDATE OF hour ON public.tides FOR EACH ROW WHEN ((current_setting('pgweave.moving'::text, true) = 'on'::text)) EXECUTE FUNCTION pgweave.delete_stray();
ALTER TABLE public.tides ENABLE ALWAYS TRIGGER " pgweave_guard_2";
CREATE TRIGGER " pgweave_guard_3" AFTER INSERT OR UPDATE ON public.boats FOR EACH ROW WHEN ((current_setting('pgweave.moving'::text, true) = 'on'::text)) EXECUTE FUNCTION pgweave.forget_stray();
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_guard_3";
CREATE TRIGGER " pgweave_guard_3" AFTER UPDATE OF hour ON public.tides FOR EACH ROW WHEN ((current_setting('pgweave.moving'::text, true) = 'on'::text)) EXECUTE FUNCTION pgweave.forget_stray();
ALTER TABLE public.tides ENABLE ALWAYS TRIGGER " pgweave_guard_3";
CREATE TRIGGER " pgweave_index_delete" AFTER DELETE ON public.boats REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION pgweave.generated_4d884984456ea612ac7939b8('away');
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_index_delete";
CREATE TRIGGER " pgweave_index_insert" AFTER INSERT ON public.boats REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION pgweave.generated_4d884984456ea612ac7939b8('away');
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_index_insert";
CREATE TRIGGER " pgweave_index_truncate" AFTER TRUNCATE ON public.boats FOR EACH STATEMENT EXECUTE FUNCTION pgweave.generated_4d884984456ea612ac7939b8('away');
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_index_truncate";
CREATE TRIGGER " pgweave_index_update" AFTER UPDATE OF boat, harbour ON public.boats FOR EACH ROW WHEN (record_image_ne(ROW(old.boat, old.harbour), ROW(new.boat, new.harbour))) EXECUTE FUNCTION pgweave.generated_4d884984456ea612ac7939b8('away');
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_index_update";
CREATE TRIGGER pgweave_admit BEFORE INSERT OR DELETE OR UPDATE OR TRUNCATE ON public.colours FOR EACH STATEMENT EXECUTE FUNCTION pgweave.admit_write();
ALTER TABLE public.colours ENABLE ALWAYS TRIGGER pgweave_admit;
ALTER TABLE ONLY public.boats
    ADD CONSTRAINT boats_colour_fkey FOREIGN KEY (colour) REFERENCES public.colours(colour);
ALTER TABLE ONLY public.sails
    ADD CONSTRAINT sails_boat_fkey FOREIGN KEY (boat) REFERENCES public.boats(boat) ON DELETE CASCADE;
ALTER DEFAULT PRIVILEGES FOR ROLE postgres GRANT ALL ON TABLES  TO app;
