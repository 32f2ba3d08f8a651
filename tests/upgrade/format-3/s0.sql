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
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20280:2012255600:3b2cfbd2edf32c3dbde8d9a0b19e1fec', true, '2026-12-30 06:14:12.512425+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20293:2012255600:29f0fd076b2030f128d2428261e7d9d4', true, '2026-12-30 06:14:12.795093+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20293:2012255600:ab4ed49a1f3e40374afde8896c41263f', true, '2026-12-30 06:14:12.925834+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20293:2012255600:4888bdf44d6cedefd96288dcb4fc3c21', true, '2026-12-30 06:14:13.01969+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20293:2012255600:75cebd41116a50706713c03664635196', true, '2026-12-30 06:14:13.197352+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20293:2012255600:8bdaf98bb2396a5327f9952087346487', true, '2026-12-30 06:14:13.294302+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20293:2012255600:7480e6817bddc9df1d41dfdf365c0ef2', true, '2026-12-30 06:14:13.576622+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20293:2012255600:df85bb666345d358c989b579aa441946', true, '2026-12-30 06:14:13.608312+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20293:2012255600:1fdbebf8f190336242272715ca6f82aa', true, '2026-12-30 06:14:13.710352+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20293:2012255600:4e75fcc6a5f929147aa8dc42c97e418b', true, '2026-12-30 06:14:13.728725+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20293:2012255600:9e2c8d46fba50a87393f6308d55050e7', true, '2026-12-30 06:14:13.805166+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20293:2012255600:d6f0d926d2eaf7a85527c7f3f2eff449', true, '2026-12-30 06:14:14.010998+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20293:2012255600:505236621593d4a7f1754f5271cb0729', true, '2026-12-30 06:14:15.065441+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20293:2012255600:4851b85a544a342a839b3a7e48d3aae8', true, '2026-12-30 06:14:15.139147+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20293:2012255600:7895ab2c3120326891cec24093182899', true, '2026-12-30 06:14:15.316371+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20293:2012255600:304563b0fdd6e30df0570684aa5395e3', true, '2026-12-30 06:14:15.616719+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20293:2012255600:8311c2303fd46f3b9f625d6a7fc13a3a', true, '2026-12-30 06:14:15.714425+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20293:2012255600:05a6a369c5b608407a940866b155785a', true, '2026-12-30 06:14:15.930635+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:73c1159e8b7a937b:0:20293:2012255600:18ef75f1a70568efaf2bcab729949e6e', true, '2026-12-30 06:14:16.085041+00');
INSERT INTO pgweave.identity VALUES ('73c1159e8b7a937b', 0, 's0', 3);
INSERT INTO pgweave.index_1 VALUES (2, 2);
INSERT INTO pgweave.index_1 VALUES (6, 6);
INSERT INTO pgweave.index_1 VALUES (8, 8);
INSERT INTO pgweave.index_1 VALUES (16, 16);
INSERT INTO pgweave.index_1 VALUES (27, 27);
INSERT INTO pgweave.index_1 VALUES (11, 11);
INSERT INTO pgweave.index_1 VALUES (12, 12);
INSERT INTO pgweave.index_1 VALUES (23, 23);
INSERT INTO pgweave.index_1 VALUES (28, 28);
INSERT INTO pgweave.index_1 VALUES (30, 30);
INSERT INTO pgweave.jobs VALUES (8, 'drain s2', 'done', NULL, NULL, NULL, 44, 1628, 0, 0, 0, '00:00:00.084', false, NULL, '2026-12-30 06:14:13.791788+00', '2026-12-30 06:14:15.297202+00');
INSERT INTO pgweave.jobs VALUES (13, 'rebalance', 'copying', 's1', 's2', 'waiting for transactions that have written the moving keys', 19, 692, 0, 0, 752, '00:00:00.2', false, NULL, '2026-12-30 06:14:15.604064+00', NULL);
INSERT INTO pgweave.proxies VALUES (2012255600, '\xc6e01fa0d54776660b64a24d73e510c32d74f5e0aa07c6b9324f86c5210bee8a', 14);
INSERT INTO public.boats VALUES (2, 2, 'red');
INSERT INTO public.boats VALUES (4, 4, 'red');
INSERT INTO public.boats VALUES (6, 6, 'red');
INSERT INTO public.boats VALUES (8, 8, 'red');
INSERT INTO public.boats VALUES (15, 15, 'red');
INSERT INTO public.boats VALUES (16, 16, 'red');
INSERT INTO public.boats VALUES (18, 18, 'red');
INSERT INTO public.boats VALUES (19, 19, 'red');
INSERT INTO public.boats VALUES (20, 20, 'red');
INSERT INTO public.boats VALUES (27, 27, 'red');
INSERT INTO public.boats VALUES (29, 29, 'red');
INSERT INTO public.colours VALUES ('red');
INSERT INTO public.colours VALUES ('white');
INSERT INTO public.notes VALUES ('kept');
INSERT INTO public.sails VALUES (2, 2);
INSERT INTO public.sails VALUES (4, 4);
INSERT INTO public.sails VALUES (6, 6);
INSERT INTO public.sails VALUES (8, 8);
INSERT INTO public.sails VALUES (15, 15);
INSERT INTO public.sails VALUES (16, 16);
INSERT INTO public.sails VALUES (18, 18);
INSERT INTO public.sails VALUES (19, 19);
INSERT INTO public.sails VALUES (20, 20);
INSERT INTO public.sails VALUES (27, 27);
INSERT INTO public.sails VALUES (29, 29);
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
SELECT pg_catalog.setval('pgweave.changes_position_seq', 3, true);
SELECT pg_catalog.setval('pgweave.entries_position_seq', 300, true);
SELECT pg_catalog.setval('pgweave.strays_position_seq', 1, false);
SELECT pg_catalog.setval('pgweave.trail_position_seq', 1, false);
SELECT pg_catalog.setval('public.boats_boat_seq', 30, true);
SET default_tablespace = '';
ALTER TABLE ONLY pgweave.changes
    ADD CONSTRAINT changes_pkey PRIMARY KEY (xid, "position");
ALTER TABLE ONLY pgweave.decisions
    ADD CONSTRAINT decisions_pkey PRIMARY KEY (gid);
ALTER TABLE ONLY pgweave.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (xid, "position");
ALTER TABLE ONLY pgweave.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY pgweave.loads
    ADD CONSTRAINT loads_pkey PRIMARY KEY (proxy);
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
CREATE TRIGGER " pgweave_capture" AFTER INSERT OR DELETE OR UPDATE ON public.colours FOR EACH ROW WHEN ((current_setting('pgweave.copying'::text, true) = 'from'::text)) EXECUTE FUNCTION pgweave.capture_change();
ALTER TABLE public.colours ENABLE ALWAYS TRIGGER " pgweave_capture";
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
CREATE TRIGGER " pgweave_guard_1_insert" AFTER INSERT ON public.sails FOR EACH ROW EXECUTE FUNCTION pgweave.generated_5a72c4a2e012a21f6ad3c391('home');
ALTER TABLE public.sails ENABLE ALWAYS TRIGGER " pgweave_guard_1_insert";
CREATE TRIGGER " pgweave_guard_1_update" AFTER UPDATE OF harbour ON public.boats FOR EACH ROW WHEN (record_image_ne(ROW(old.harbour), ROW(new.harbour))) EXECUTE FUNCTION pgweave.generated_d045f12238111f3c54a22fdf('home');
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_guard_1_update";
CREATE TRIGGER " pgweave_guard_1_update" AFTER UPDATE OF boat ON public.sails FOR EACH ROW WHEN (record_image_ne(ROW(old.boat), ROW(new.boat))) EXECUTE FUNCTION pgweave.generated_5a72c4a2e012a21f6ad3c391('home');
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
CREATE TRIGGER pgweave_admit BEFORE INSERT OR DELETE OR UPDATE ON public.colours FOR EACH STATEMENT EXECUTE FUNCTION pgweave.admit_write();
ALTER TABLE public.colours ENABLE ALWAYS TRIGGER pgweave_admit;
ALTER TABLE ONLY public.boats
    ADD CONSTRAINT boats_colour_fkey FOREIGN KEY (colour) REFERENCES public.colours(colour);
ALTER TABLE ONLY public.sails
    ADD CONSTRAINT sails_boat_fkey FOREIGN KEY (boat) REFERENCES public.boats(boat) ON DELETE CASCADE;
ALTER DEFAULT PRIVILEGES FOR ROLE postgres GRANT ALL ON TABLES  TO app;
BEGIN; SET LOCAL session_replication_role = replica; SET LOCAL pgweave.relocating = on; SET LOCAL pgweave.copying = 'to';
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
SELECT pg_advisory_xact_lock(1885828984, 17144);
INSERT INTO pgweave.index_1 VALUES (103, 103);
INSERT INTO pgweave.index_1 VALUES (107, 107);
INSERT INTO pgweave.index_1 VALUES (108, 108);
INSERT INTO public.boats VALUES (104, 104, 'green');
INSERT INTO public.boats VALUES (108, 108, 'green');
INSERT INTO public.colours VALUES ('green');
SET LOCAL ROLE app; PREPARE TRANSACTION 'pgweave:73c1159e8b7a937b:2:20433:2012255600:ef6d54ea979459d7f3ddbe947e53a21b:0';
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
SET LOCAL ROLE app; PREPARE TRANSACTION 'pgweave:73c1159e8b7a937b:2:20444:2012255600:883f341ea8b5c710c561aa8c7fd1f1ca:0';
