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
INSERT INTO pgweave.backends VALUES (12669, '2026-12-31 06:04:23.076666+00', 1791708376);
INSERT INTO pgweave.backends VALUES (12674, '2026-12-31 06:04:23.297861+00', 1791708376);
INSERT INTO pgweave.backends VALUES (12723, '2026-12-31 06:04:25.670616+00', 1791708376);
INSERT INTO pgweave.backends VALUES (12733, '2026-12-31 06:04:25.816292+00', 1791708376);
INSERT INTO pgweave.cargo VALUES (16, -1, NULL, NULL, NULL, NULL, NULL);
INSERT INTO pgweave.cargo VALUES (16, 0, 2, 0, 1, 40, '{"(0,20)"}');
INSERT INTO pgweave.cargo VALUES (16, 0, 8, 0, 5, 200, '{"(0,18)","(0,19)","(0,23)","(0,21)","(0,22)"}');
INSERT INTO pgweave.cargo VALUES (16, 0, 10, 0, 2, 80, '{"(0,7)","(0,4)"}');
INSERT INTO pgweave.cargo VALUES (16, 1, 679, 0, 1, 36, '{"(0,14)"}');
INSERT INTO pgweave.cargo VALUES (16, 1, 727, 0, 1, 36, '{"(0,13)"}');
INSERT INTO pgweave.cargo VALUES (16, 1, 743, 0, 1, 36, '{"(0,16)"}');
INSERT INTO pgweave.cargo VALUES (16, 1, 784, 0, 1, 36, '{"(0,8)"}');
INSERT INTO pgweave.cargo VALUES (16, 2, 2, 0, 1, 36, '{"(0,17)"}');
INSERT INTO pgweave.cargo VALUES (16, 2, 8, 0, 5, 180, '{"(0,12)","(0,15)","(0,16)","(0,19)","(0,18)"}');
INSERT INTO pgweave.cargo VALUES (16, 2, 10, 0, 2, 72, '{"(0,4)","(0,7)"}');
INSERT INTO pgweave.departures VALUES ('787', 17516, 17516, '(0,1)', '776', 2, 17523, '(0,17)', '789');
INSERT INTO pgweave.departures VALUES ('787', 17516, 17516, '(0,2)', '776', 2, 17523, '(0,18)', '789');
INSERT INTO pgweave.departures VALUES ('787', 17554, 17554, '(0,1)', '780', 2, 17562, '(0,14)', '789');
INSERT INTO pgweave.departures VALUES ('787', 17554, 17554, '(0,2)', '780', 2, 17562, '(0,15)', '789');
INSERT INTO pgweave.departures VALUES ('793', 17516, 17516, '(0,12)', '787', 2, 17523, '(0,25)', '795');
INSERT INTO pgweave.departures VALUES ('793', 17554, 17554, '(0,9)', '787', 2, 17562, '(0,16)', '795');
INSERT INTO pgweave.identity VALUES ('b2959c36c8d5bcc4', 1, 's1', 5);
INSERT INTO pgweave.index_1 VALUES (13, 13);
INSERT INTO pgweave.index_1 VALUES (14, 14);
INSERT INTO pgweave.index_1 VALUES (21, 21);
INSERT INTO pgweave.index_1 VALUES (25, 25);
INSERT INTO pgweave.index_1 VALUES (26, 26);
INSERT INTO pgweave.index_1 VALUES (3, 3);
INSERT INTO pgweave.index_1 VALUES (7, 7);
INSERT INTO pgweave.index_1 VALUES (10, 10);
INSERT INTO pgweave.index_1 VALUES (17, 17);
INSERT INTO pgweave.index_1 VALUES (22, 22);
INSERT INTO pgweave.index_1 VALUES (24, 24);
INSERT INTO pgweave.index_1 VALUES (9, 9);
INSERT INTO pgweave.index_1 VALUES (5, 5);
INSERT INTO pgweave.index_1 VALUES (1, 1);
INSERT INTO pgweave.installation VALUES (5, '\x806e591bd7ec5ef21642762922d1a9785bfffd07e8d0bcfd26ba8399f9e12d97');
INSERT INTO pgweave.proxies VALUES (1791708376, '\x84427c84566bc591fb5e60e75b631f66908c04b8b75fc036547edb68fc0c9633', 16);
INSERT INTO pgweave.unseen VALUES ('pgweave:b2959c36c8d5bcc4:2:12724:1791708376:b37e89a58c3d32547f23882d1d7acc12:1', '2026-12-31 06:04:26.408289+00');
INSERT INTO pgweave.waits VALUES (1791708376, '[{"id":546894353,"began":18446744073709551615,"since":1798697065278403,"backends":[[0,12672],[1,12674],[2,12675]],"yields":null,"write_yields":null}]', '2026-12-31 06:04:26.426831+00');
INSERT INTO public.boats VALUES (13, 13, 'red');
INSERT INTO public.boats VALUES (14, 14, 'red');
INSERT INTO public.boats VALUES (21, 21, 'red');
INSERT INTO public.boats VALUES (25, 25, 'red');
INSERT INTO public.boats VALUES (26, 26, 'red');
INSERT INTO public.boats VALUES (10, 10, 'red');
INSERT INTO public.boats VALUES (3, 3, 'red');
INSERT INTO public.boats VALUES (7, 7, 'red');
INSERT INTO public.boats VALUES (11, 11, 'red');
INSERT INTO public.boats VALUES (12, 12, 'red');
INSERT INTO public.boats VALUES (17, 17, 'red');
INSERT INTO public.boats VALUES (23, 23, 'red');
INSERT INTO public.boats VALUES (28, 28, 'red');
INSERT INTO public.boats VALUES (30, 30, 'red');
INSERT INTO public.boats VALUES (1, 1, 'red');
INSERT INTO public.boats VALUES (5, 5, 'red');
INSERT INTO public.boats VALUES (9, 9, 'red');
INSERT INTO public.colours VALUES ('red');
INSERT INTO public.colours VALUES ('white');
INSERT INTO public.sails VALUES (10, 10);
INSERT INTO public.sails VALUES (13, 13);
INSERT INTO public.sails VALUES (14, 14);
INSERT INTO public.sails VALUES (21, 21);
INSERT INTO public.sails VALUES (25, 25);
INSERT INTO public.sails VALUES (26, 26);
INSERT INTO public.sails VALUES (3, 3);
INSERT INTO public.sails VALUES (7, 7);
INSERT INTO public.sails VALUES (1, 1);
INSERT INTO public.sails VALUES (5, 5);
INSERT INTO public.sails VALUES (11, 11);
INSERT INTO public.sails VALUES (12, 12);
INSERT INTO public.sails VALUES (17, 17);
INSERT INTO public.sails VALUES (23, 23);
INSERT INTO public.sails VALUES (28, 28);
INSERT INTO public.sails VALUES (30, 30);
INSERT INTO public.sails VALUES (9, 9);
INSERT INTO public.tides VALUES (10, -10);
INSERT INTO public.tides VALUES (11, -11);
INSERT INTO public.tides VALUES (12, -12);
INSERT INTO public.tides VALUES (13, -13);
INSERT INTO public.tides VALUES (14, -14);
INSERT INTO public.tides VALUES (15, -15);
INSERT INTO public.tides VALUES (16, -16);
INSERT INTO public.tides VALUES (17, -17);
INSERT INTO public.tides VALUES (18, -18);
INSERT INTO public.tides VALUES (19, -19);
SELECT pg_catalog.setval('pgweave.trail_position_seq', 20, true);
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
CREATE TRIGGER " pgweave_move" AFTER INSERT OR DELETE OR UPDATE ON pgweave.index_1 FOR EACH ROW WHEN (((current_setting('pgweave.switching'::text, true) IS DISTINCT FROM 'on'::text) OR (current_setting('session_replication_role'::text) <> 'replica'::text))) EXECUTE FUNCTION pgweave.leave_trail('16', '1');
ALTER TABLE pgweave.index_1 ENABLE ALWAYS TRIGGER " pgweave_move";
CREATE CONSTRAINT TRIGGER entries_taken AFTER INSERT ON pgweave.entries DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (((NOT new.logged) AND pgweave.note_queued(new.tableoid, new.ctid))) EXECUTE FUNCTION pgweave.assert_applied();
ALTER TABLE pgweave.entries ENABLE ALWAYS TRIGGER entries_taken;
CREATE CONSTRAINT TRIGGER strays_taken AFTER INSERT ON pgweave.strays DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (pgweave.note_queued(new.tableoid, new.ctid)) EXECUTE FUNCTION pgweave.assert_taken();
ALTER TABLE pgweave.strays ENABLE ALWAYS TRIGGER strays_taken;
CREATE TRIGGER " pgweave_guard_1" AFTER INSERT OR UPDATE ON public.boats FOR EACH ROW WHEN (((current_setting('pgweave.moving'::text, true) = 'on'::text) AND (NOT pgweave.belongs((16)::bigint, 2, COALESCE(int4(int8mod(int8pl(int8mod(hashint8extended((new.harbour)::bigint, '8816678312871386365'::bigint), (12)::bigint), (
        CASE
            WHEN int8lt(hashint8extended((new.harbour)::bigint, '8816678312871386365'::bigint), '-5305509591434766563'::bigint) THEN 27
            ELSE 23
        END)::bigint), (12)::bigint)), 0), ('011011011010'::"bit")::bit varying, ('010011010000'::"bit")::bit varying)))) EXECUTE FUNCTION pgweave.note_stray();
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_guard_1";
CREATE TRIGGER " pgweave_guard_1" AFTER UPDATE OF hour ON public.tides FOR EACH ROW WHEN (((current_setting('pgweave.moving'::text, true) = 'on'::text) AND (NOT (get_bit('010'::"bit",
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
CREATE TRIGGER " pgweave_move" AFTER INSERT OR DELETE OR UPDATE ON public.boats FOR EACH ROW WHEN (((current_setting('pgweave.switching'::text, true) IS DISTINCT FROM 'on'::text) OR (current_setting('session_replication_role'::text) <> 'replica'::text))) EXECUTE FUNCTION pgweave.leave_trail('16', '0');
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_move";
CREATE TRIGGER " pgweave_move" AFTER INSERT OR DELETE OR UPDATE ON public.sails FOR EACH ROW WHEN (((current_setting('pgweave.switching'::text, true) IS DISTINCT FROM 'on'::text) OR (current_setting('session_replication_role'::text) <> 'replica'::text))) EXECUTE FUNCTION pgweave.leave_trail('16', '2');
ALTER TABLE public.sails ENABLE ALWAYS TRIGGER " pgweave_move";
CREATE TRIGGER pgweave_admit BEFORE INSERT OR DELETE OR UPDATE OR TRUNCATE ON public.colours FOR EACH STATEMENT EXECUTE FUNCTION pgweave.admit_write();
ALTER TABLE public.colours ENABLE ALWAYS TRIGGER pgweave_admit;
ALTER TABLE ONLY public.boats
    ADD CONSTRAINT boats_colour_fkey FOREIGN KEY (colour) REFERENCES public.colours(colour);
ALTER TABLE ONLY public.sails
    ADD CONSTRAINT sails_boat_fkey FOREIGN KEY (boat) REFERENCES public.boats(boat) ON DELETE CASCADE;
ALTER DEFAULT PRIVILEGES FOR ROLE postgres GRANT ALL ON TABLES  TO app;
BEGIN; SET LOCAL session_replication_role = replica; SET LOCAL pgweave.relocating = on; SET LOCAL pgweave.copying = 'to';
LOCK pgweave.entries IN ACCESS SHARE MODE;
LOCK pgweave.entries IN ROW EXCLUSIVE MODE;
LOCK pgweave.gate IN ROW EXCLUSIVE MODE;
LOCK pgweave.index_1 IN ROW EXCLUSIVE MODE;
LOCK pgweave.proxies IN ACCESS SHARE MODE;
LOCK pgweave.trail IN ROW EXCLUSIVE MODE;
LOCK public.boats IN ROW EXCLUSIVE MODE;
LOCK public.colours IN ROW EXCLUSIVE MODE;
LOCK public.colours IN ROW SHARE MODE;
SELECT pg_advisory_xact_lock_shared(1885828981, 4);
INSERT INTO pgweave.index_1 VALUES (101, 101);
INSERT INTO pgweave.index_1 VALUES (105, 105);
INSERT INTO pgweave.index_1 VALUES (106, 106);
INSERT INTO pgweave.index_1 VALUES (109, 109);
INSERT INTO pgweave.index_1 VALUES (110, 110);
INSERT INTO public.boats VALUES (101, 101, 'green');
INSERT INTO public.boats VALUES (102, 102, 'green');
INSERT INTO public.boats VALUES (103, 103, 'green');
INSERT INTO public.boats VALUES (107, 107, 'green');
INSERT INTO public.boats VALUES (109, 109, 'green');
INSERT INTO public.boats VALUES (110, 110, 'green');
INSERT INTO public.colours VALUES ('green');
SET LOCAL ROLE app; PREPARE TRANSACTION 'pgweave:b2959c36c8d5bcc4:2:12724:1791708376:b37e89a58c3d32547f23882d1d7acc12:1';
BEGIN; SET LOCAL session_replication_role = replica; SET LOCAL pgweave.relocating = on; SET LOCAL pgweave.copying = 'to';
LOCK pgweave.entries IN ACCESS SHARE MODE;
LOCK pgweave.entries IN ROW EXCLUSIVE MODE;
LOCK pgweave.gate IN ROW EXCLUSIVE MODE;
LOCK pgweave.identity IN ACCESS SHARE MODE;
LOCK pgweave.index_1 IN ROW EXCLUSIVE MODE;
LOCK pgweave.proxies IN ACCESS SHARE MODE;
LOCK pgweave.trail IN ROW EXCLUSIVE MODE;
LOCK pgweave.unseen IN ACCESS SHARE MODE;
LOCK public.boats IN ROW EXCLUSIVE MODE;
SELECT pg_advisory_xact_lock_shared(1885828981, 4);
INSERT INTO pgweave.index_1 VALUES (201, 201);
INSERT INTO pgweave.index_1 VALUES (204, 204);
INSERT INTO pgweave.index_1 VALUES (205, 205);
INSERT INTO pgweave.index_1 VALUES (208, 208);
INSERT INTO public.boats VALUES (201, 201, NULL);
INSERT INTO public.boats VALUES (204, 204, NULL);
INSERT INTO public.boats VALUES (205, 205, NULL);
INSERT INTO public.boats VALUES (207, 207, NULL);
INSERT INTO public.boats VALUES (208, 208, NULL);
SET LOCAL ROLE app; PREPARE TRANSACTION 'pgweave:b2959c36c8d5bcc4:2:12743:1791708376:e8b8ac7c9d1c9cfd05b8f4f8ccc9762a:1';
