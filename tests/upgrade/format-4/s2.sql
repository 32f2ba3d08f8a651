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
INSERT INTO pgweave.backends VALUES (28806, '2026-12-31 03:21:51.287178+00', 205942162);
INSERT INTO pgweave.backends VALUES (28837, '2026-12-31 03:21:51.767047+00', 205942162);
INSERT INTO pgweave.backends VALUES (29008, '2026-12-31 03:21:55.322651+00', 205942162);
INSERT INTO pgweave.backends VALUES (29027, '2026-12-31 03:21:55.495612+00', 205942162);
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:2:28837:205942162:a6c8c545b64cc877128149ee529950ad', true, '2026-12-31 03:21:52.852752+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:2:28837:205942162:ec3d229399dee61439c655ddb33d88b4', true, '2026-12-31 03:21:53.003485+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:2:28837:205942162:4405c749e335b916c08f4ac40516db63', true, '2026-12-31 03:21:53.086119+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:2:29008:205942162:712e1e1e67bf9a9ddc45a4681d04ca02', true, '2026-12-31 03:21:56.008507+00');
INSERT INTO pgweave.departures VALUES (17382, 2);
INSERT INTO pgweave.departures VALUES (17427, 2);
INSERT INTO pgweave.identity VALUES ('5fa34a04d62c4917', 2, 's2', 4);
INSERT INTO pgweave.index_1 VALUES (15, 15);
INSERT INTO pgweave.index_1 VALUES (18, 18);
INSERT INTO pgweave.index_1 VALUES (19, 19);
INSERT INTO pgweave.index_1 VALUES (20, 20);
INSERT INTO pgweave.index_1 VALUES (29, 29);
INSERT INTO pgweave.index_1 VALUES (4, 4);
INSERT INTO pgweave.index_1 VALUES (104, 104);
INSERT INTO pgweave.index_1 VALUES (102, 102);
INSERT INTO pgweave.installation VALUES (4, '\x72f261697da4b654c7885d9c576e2ae9ea31785f9f202d3b76d29fa12d117e16');
INSERT INTO pgweave.proxies VALUES (205942162, '\x3f4ed21dfbc9721c76d0a6e72d755b0f34c58fa9474b255090f6894e1999d32c', 9);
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
ALTER TABLE ONLY pgweave.waits
    ADD CONSTRAINT waits_pkey PRIMARY KEY (proxy);
ALTER TABLE ONLY public.boats
    ADD CONSTRAINT boats_pkey PRIMARY KEY (boat);
ALTER TABLE ONLY public.colours
    ADD CONSTRAINT colours_pkey PRIMARY KEY (colour);
ALTER TABLE ONLY public.tides
    ADD CONSTRAINT tides_pkey PRIMARY KEY (hour);
CREATE INDEX cargo_epoch_freight_part_span_idx ON pgweave.cargo USING btree (epoch, freight, part, span);
CREATE UNIQUE INDEX index_1_key ON pgweave.index_1 USING btree (c1);
CREATE CONSTRAINT TRIGGER entries_taken AFTER INSERT ON pgweave.entries DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN ((NOT new.logged)) EXECUTE FUNCTION pgweave.assert_applied();
ALTER TABLE pgweave.entries ENABLE ALWAYS TRIGGER entries_taken;
CREATE CONSTRAINT TRIGGER strays_taken AFTER INSERT ON pgweave.strays DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION pgweave.assert_taken();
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
CREATE TRIGGER " pgweave_guard_1_insert" AFTER INSERT ON public.sails FOR EACH ROW EXECUTE FUNCTION pgweave.generated_6aa937c150d9592dfc489abf('away');
ALTER TABLE public.sails ENABLE ALWAYS TRIGGER " pgweave_guard_1_insert";
CREATE TRIGGER " pgweave_guard_1_update" AFTER UPDATE OF harbour ON public.boats FOR EACH ROW WHEN (record_image_ne(ROW(old.harbour), ROW(new.harbour))) EXECUTE FUNCTION pgweave.generated_d045f12238111f3c54a22fdf('away');
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_guard_1_update";
CREATE TRIGGER " pgweave_guard_1_update" AFTER UPDATE OF boat ON public.sails FOR EACH ROW WHEN (record_image_ne(ROW(old.boat), ROW(new.boat))) EXECUTE FUNCTION pgweave.generated_6aa937c150d9592dfc489abf('away');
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
