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
INSERT INTO pgweave.backends VALUES (28800, '2026-12-31 03:21:51.266807+00', 205942162);
INSERT INTO pgweave.backends VALUES (28829, '2026-12-31 03:21:51.608728+00', 205942162);
INSERT INTO pgweave.backends VALUES (29003, '2026-12-31 03:21:55.276857+00', 205942162);
INSERT INTO pgweave.backends VALUES (29021, '2026-12-31 03:21:55.447233+00', 205942162);
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28800:205942162:fabe27d10bdcc70b9423777bdecfbf4d', true, '2026-12-31 03:21:51.51808+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28829:205942162:84f5f490095e7c4e595303926512a3bf', true, '2026-12-31 03:21:51.925809+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28829:205942162:e15ed2b8c0885fb2540656e80a5f8924', true, '2026-12-31 03:21:52.09939+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28829:205942162:e97e8d6873a192fc9af80cccca915be6', true, '2026-12-31 03:21:52.192243+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28829:205942162:4215480f3e8079cc4df2aff294356956', true, '2026-12-31 03:21:52.334479+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28829:205942162:70912be3dd29f1439a314f1422f173db', true, '2026-12-31 03:21:52.448337+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28829:205942162:de0d32b7d80caf93545f6f1a1f7817d4', true, '2026-12-31 03:21:52.744734+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28829:205942162:23d81934798d3708c27526569574d05f', true, '2026-12-31 03:21:52.793831+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28829:205942162:99110d194a7a0086b81f4a6de1b6f262', true, '2026-12-31 03:21:52.880923+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28829:205942162:c7c966e49135dc229a7bbb4d0f1ec7eb', true, '2026-12-31 03:21:52.892827+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28829:205942162:eb8d8abc85b01ccd641a44e393565b0c', true, '2026-12-31 03:21:53.198761+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28829:205942162:ab6e6e141a61c8495622778f6fdeca44', true, '2026-12-31 03:21:53.357619+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28829:205942162:e329ad59250a8131022168921ec8a385', true, '2026-12-31 03:21:53.704656+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28829:205942162:2ceeb4680cbfb332322c39697ac50d2c', true, '2026-12-31 03:21:53.858345+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28800:205942162:bef22c3778b2734a2fceafe152fe59ee', true, '2026-12-31 03:21:54.033505+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28829:205942162:5fd0ec51c6a053dd90d2cb159310d8e6', true, '2026-12-31 03:21:54.289729+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28829:205942162:8a429a1588c20129437b209b7052905a', true, '2026-12-31 03:21:54.371359+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28829:205942162:84a08c52de3575083e285344789b4e45', true, '2026-12-31 03:21:54.60784+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:5fa34a04d62c4917:0:28829:205942162:03e387e3e51f8dae28178e2c2cef196d', true, '2026-12-31 03:21:54.915094+00');
INSERT INTO pgweave.departures VALUES (17367, 1);
INSERT INTO pgweave.departures VALUES (17411, 1);
INSERT INTO pgweave.identity VALUES ('5fa34a04d62c4917', 0, 's0', 4);
INSERT INTO pgweave.index_1 VALUES (16, 16);
INSERT INTO pgweave.index_1 VALUES (27, 27);
INSERT INTO pgweave.index_1 VALUES (6, 6);
INSERT INTO pgweave.index_1 VALUES (8, 8);
INSERT INTO pgweave.index_1 VALUES (2, 2);
INSERT INTO pgweave.index_1 VALUES (11, 11);
INSERT INTO pgweave.index_1 VALUES (12, 12);
INSERT INTO pgweave.index_1 VALUES (23, 23);
INSERT INTO pgweave.index_1 VALUES (28, 28);
INSERT INTO pgweave.index_1 VALUES (30, 30);
INSERT INTO pgweave.installation VALUES (4, '\x72f261697da4b654c7885d9c576e2ae9ea31785f9f202d3b76d29fa12d117e16');
INSERT INTO pgweave.jobs VALUES (8, 'drain s2', 'done', NULL, NULL, NULL, 44, 1628, 0, 0, 0, '00:00:00.148', false, NULL, '2026-12-31 03:21:53.185368+00', '2026-12-31 03:21:54.024687+00');
INSERT INTO pgweave.jobs VALUES (13, 'rebalance', 'copying', 's1', 's2', 'waiting for transactions that have written the moving keys', 19, 692, 0, 0, 752, '00:00:00.2', false, NULL, '2026-12-31 03:21:54.272784+00', NULL);
INSERT INTO pgweave.proxies VALUES (205942162, '\x3f4ed21dfbc9721c76d0a6e72d755b0f34c58fa9474b255090f6894e1999d32c', 14);
INSERT INTO public.boats VALUES (15, 15, 'red');
INSERT INTO public.boats VALUES (16, 16, 'red');
INSERT INTO public.boats VALUES (18, 18, 'red');
INSERT INTO public.boats VALUES (19, 19, 'red');
INSERT INTO public.boats VALUES (20, 20, 'red');
INSERT INTO public.boats VALUES (27, 27, 'red');
INSERT INTO public.boats VALUES (29, 29, 'red');
INSERT INTO public.boats VALUES (4, 4, 'red');
INSERT INTO public.boats VALUES (8, 8, 'red');
INSERT INTO public.boats VALUES (2, 2, 'red');
INSERT INTO public.boats VALUES (6, 6, 'red');
INSERT INTO public.colours VALUES ('red');
INSERT INTO public.colours VALUES ('white');
INSERT INTO public.notes VALUES ('kept');
INSERT INTO public.sails VALUES (4, 4);
INSERT INTO public.sails VALUES (8, 8);
INSERT INTO public.sails VALUES (15, 15);
INSERT INTO public.sails VALUES (16, 16);
INSERT INTO public.sails VALUES (18, 18);
INSERT INTO public.sails VALUES (19, 19);
INSERT INTO public.sails VALUES (20, 20);
INSERT INTO public.sails VALUES (27, 27);
INSERT INTO public.sails VALUES (29, 29);
INSERT INTO public.sails VALUES (2, 2);
INSERT INTO public.sails VALUES (6, 6);
INSERT INTO public.tides VALUES (20, -20);
INSERT INTO public.tides VALUES (21, -21);
INSERT INTO public.tides VALUES (22, -22);
INSERT INTO public.tides VALUES (23, -23);
INSERT INTO public.tides VALUES (24, -24);
INSERT INTO public.tides VALUES (25, -25);
INSERT INTO public.tides VALUES (26, -26);
INSERT INTO public.tides VALUES (27, -27);
INSERT INTO public.tides VALUES (28, -28);
INSERT INTO public.tides VALUES (29, -29);
INSERT INTO public.tides VALUES (30, -30);
SELECT pg_catalog.setval('pgweave.trail_position_seq', 1, false);
SELECT pg_catalog.setval('public.boats_boat_seq', 30, true);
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
CREATE TRIGGER " pgweave_capture_delete" AFTER DELETE ON public.colours FOR EACH ROW WHEN (
        CASE
            WHEN (current_setting('pgweave.copying'::text, true) = 'from'::text) THEN pgweave.number_change(old.tableoid, old.ctid, false)
            ELSE NULL::boolean
        END) EXECUTE FUNCTION pgweave.capture_change();
ALTER TABLE public.colours ENABLE ALWAYS TRIGGER " pgweave_capture_delete";
CREATE TRIGGER " pgweave_capture_insert" AFTER INSERT ON public.colours FOR EACH ROW WHEN (
        CASE
            WHEN (current_setting('pgweave.copying'::text, true) = 'from'::text) THEN pgweave.number_change(new.tableoid, new.ctid, true)
            ELSE NULL::boolean
        END) EXECUTE FUNCTION pgweave.capture_change();
ALTER TABLE public.colours ENABLE ALWAYS TRIGGER " pgweave_capture_insert";
CREATE TRIGGER " pgweave_capture_update" AFTER UPDATE ON public.colours FOR EACH ROW WHEN (
        CASE
            WHEN (current_setting('pgweave.copying'::text, true) = 'from'::text) THEN pgweave.number_change(old.tableoid, old.ctid, false)
            ELSE NULL::boolean
        END) EXECUTE FUNCTION pgweave.capture_change();
ALTER TABLE public.colours ENABLE ALWAYS TRIGGER " pgweave_capture_update";
CREATE TRIGGER " pgweave_guard_1" AFTER INSERT OR UPDATE ON public.boats FOR EACH ROW WHEN (((current_setting('pgweave.moving'::text, true) = 'on'::text) AND (NOT (get_bit('100100100100'::"bit", COALESCE(int4(int8mod(int8pl(int8mod(hashint8extended((new.harbour)::bigint, '8816678312871386365'::bigint), (12)::bigint), (
        CASE
            WHEN int8lt(hashint8extended((new.harbour)::bigint, '8816678312871386365'::bigint), '-5305509591434766563'::bigint) THEN 27
            ELSE 23
        END)::bigint), (12)::bigint)), 0)) = 1)))) EXECUTE FUNCTION pgweave.note_stray();
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_guard_1";
CREATE TRIGGER " pgweave_guard_1" AFTER UPDATE OF hour ON public.tides FOR EACH ROW WHEN (((current_setting('pgweave.moving'::text, true) = 'on'::text) AND (NOT (get_bit('001'::"bit",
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
CREATE TRIGGER " pgweave_guard_1_insert" AFTER INSERT ON public.sails FOR EACH ROW EXECUTE FUNCTION pgweave.generated_6aa937c150d9592dfc489abf('home');
ALTER TABLE public.sails ENABLE ALWAYS TRIGGER " pgweave_guard_1_insert";
CREATE TRIGGER " pgweave_guard_1_update" AFTER UPDATE OF harbour ON public.boats FOR EACH ROW WHEN (record_image_ne(ROW(old.harbour), ROW(new.harbour))) EXECUTE FUNCTION pgweave.generated_d045f12238111f3c54a22fdf('home');
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_guard_1_update";
CREATE TRIGGER " pgweave_guard_1_update" AFTER UPDATE OF boat ON public.sails FOR EACH ROW WHEN (record_image_ne(ROW(old.boat), ROW(new.boat))) EXECUTE FUNCTION pgweave.generated_6aa937c150d9592dfc489abf('home');
ALTER TABLE public.sails ENABLE ALWAYS TRIGGER " pgweave_guard_1_update";
CREATE TRIGGER " pgweave_guard_2" AFTER INSERT OR UPDATE ON public.boats FOR EACH ROW WHEN ((current_setting('pgweave.moving'::text, true) = 'on'::text)) EXECUTE FUNCTION pgweave.delete_stray();
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_guard_2";
CREATE TRIGGER " pgweave_guard_2" AFTER UPDATE OF hour ON public.tides FOR EACH ROW WHEN ((current_setting('pgweave.moving'::text, true) = 'on'::text)) EXECUTE FUNCTION pgweave.delete_stray();
ALTER TABLE public.tides ENABLE ALWAYS TRIGGER " pgweave_guard_2";
CREATE TRIGGER " pgweave_guard_3" AFTER INSERT OR UPDATE ON public.boats FOR EACH ROW WHEN ((current_setting('pgweave.moving'::text, true) = 'on'::text)) EXECUTE FUNCTION pgweave.forget_stray();
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_guard_3";
CREATE TRIGGER " pgweave_guard_3" AFTER UPDATE OF hour ON public.tides FOR EACH ROW WHEN ((current_setting('pgweave.moving'::text, true) = 'on'::text)) EXECUTE FUNCTION pgweave.forget_stray();
ALTER TABLE public.tides ENABLE ALWAYS TRIGGER " pgweave_guard_3";
CREATE TRIGGER " pgweave_index_delete" AFTER DELETE ON public.boats REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION pgweave.generated_4d884984456ea612ac7939b8('home');
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_index_delete";
CREATE TRIGGER " pgweave_index_insert" AFTER INSERT ON public.boats REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION pgweave.generated_4d884984456ea612ac7939b8('home');
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_index_insert";
CREATE TRIGGER " pgweave_index_truncate" AFTER TRUNCATE ON public.boats FOR EACH STATEMENT EXECUTE FUNCTION pgweave.generated_4d884984456ea612ac7939b8('home');
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_index_truncate";
CREATE TRIGGER " pgweave_index_update" AFTER UPDATE OF boat, harbour ON public.boats FOR EACH ROW WHEN (record_image_ne(ROW(old.boat, old.harbour), ROW(new.boat, new.harbour))) EXECUTE FUNCTION pgweave.generated_4d884984456ea612ac7939b8('home');
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_index_update";
CREATE TRIGGER pgweave_admit BEFORE INSERT OR DELETE OR UPDATE OR TRUNCATE ON public.colours FOR EACH STATEMENT EXECUTE FUNCTION pgweave.admit_write();
ALTER TABLE public.colours ENABLE ALWAYS TRIGGER pgweave_admit;
ALTER TABLE ONLY public.boats
    ADD CONSTRAINT boats_colour_fkey FOREIGN KEY (colour) REFERENCES public.colours(colour);
ALTER TABLE ONLY public.sails
    ADD CONSTRAINT sails_boat_fkey FOREIGN KEY (boat) REFERENCES public.boats(boat) ON DELETE CASCADE;
ALTER DEFAULT PRIVILEGES FOR ROLE postgres GRANT ALL ON TABLES  TO app;
BEGIN; SET LOCAL session_replication_role = replica; SET LOCAL pgweave.relocating = on; SET LOCAL pgweave.copying = 'to';
LOCK pgweave.change_order IN ROW EXCLUSIVE MODE;
LOCK pgweave.changes IN ACCESS SHARE MODE;
LOCK pgweave.changes IN ROW EXCLUSIVE MODE;
LOCK pgweave.entries IN ACCESS SHARE MODE;
LOCK pgweave.entries IN ROW EXCLUSIVE MODE;
LOCK pgweave.gate IN ROW EXCLUSIVE MODE;
LOCK pgweave.index_1 IN ROW EXCLUSIVE MODE;
LOCK pgweave.proxies IN ACCESS SHARE MODE;
LOCK public.boats IN ROW EXCLUSIVE MODE;
LOCK public.colours IN ROW EXCLUSIVE MODE;
LOCK public.colours IN ROW SHARE MODE;
INSERT INTO pgweave.index_1 VALUES (103, 103);
INSERT INTO pgweave.index_1 VALUES (107, 107);
INSERT INTO pgweave.index_1 VALUES (108, 108);
INSERT INTO public.boats VALUES (104, 104, 'green');
INSERT INTO public.boats VALUES (108, 108, 'green');
INSERT INTO public.colours VALUES ('green');
SET LOCAL ROLE app; PREPARE TRANSACTION 'pgweave:5fa34a04d62c4917:2:29008:205942162:712e1e1e67bf9a9ddc45a4681d04ca02:0';
BEGIN; SET LOCAL session_replication_role = replica; SET LOCAL pgweave.relocating = on; SET LOCAL pgweave.copying = 'to';
LOCK pgweave.entries IN ACCESS SHARE MODE;
LOCK pgweave.entries IN ROW EXCLUSIVE MODE;
LOCK pgweave.gate IN ROW EXCLUSIVE MODE;
LOCK pgweave.index_1 IN ROW EXCLUSIVE MODE;
LOCK pgweave.proxies IN ACCESS SHARE MODE;
LOCK public.boats IN ROW EXCLUSIVE MODE;
INSERT INTO pgweave.index_1 VALUES (202, 202);
INSERT INTO pgweave.index_1 VALUES (203, 203);
INSERT INTO pgweave.index_1 VALUES (206, 206);
INSERT INTO pgweave.index_1 VALUES (207, 207);
INSERT INTO public.boats VALUES (202, 202, NULL);
INSERT INTO public.boats VALUES (203, 203, NULL);
INSERT INTO public.boats VALUES (206, 206, NULL);
INSERT INTO public.boats VALUES (209, 209, NULL);
INSERT INTO public.boats VALUES (210, 210, NULL);
SET LOCAL ROLE app; PREPARE TRANSACTION 'pgweave:5fa34a04d62c4917:2:29027:205942162:fed7fbf3557492d144a8260fa0a3ced5:0';
