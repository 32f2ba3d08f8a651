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
INSERT INTO pgweave.backends VALUES (12668, '2026-12-31 06:04:23.069711+00', 1791708376);
INSERT INTO pgweave.backends VALUES (12672, '2026-12-31 06:04:23.247046+00', 1791708376);
INSERT INTO pgweave.backends VALUES (12722, '2026-12-31 06:04:25.657778+00', 1791708376);
INSERT INTO pgweave.backends VALUES (12732, '2026-12-31 06:04:25.801124+00', 1791708376);
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12668:1791708376:14cda63ca99e69b214efb730a74bd23a', true, '2026-12-31 06:04:23.205456+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12672:1791708376:852f66909a04a2df6791e82e9d9300ec', true, '2026-12-31 06:04:23.440696+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12672:1791708376:89501ca0b81b00762f5d214160517690', true, '2026-12-31 06:04:23.522412+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12672:1791708376:1b726082d1e090812e07f1fde7490b23', true, '2026-12-31 06:04:23.576955+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12672:1791708376:de2dc6d7aa6839e8d54682f77ae86bee', true, '2026-12-31 06:04:23.657282+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12672:1791708376:cb210c2eee18b202c35c35920e3218e1', true, '2026-12-31 06:04:23.746521+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12672:1791708376:921e3acef7e30ed1ccb03d297a905df1', true, '2026-12-31 06:04:23.934441+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12672:1791708376:8246083132ffc8263ac028e80028eae6', true, '2026-12-31 06:04:23.961318+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12672:1791708376:ddb17d6c95f4f718428685517c1e3d63', true, '2026-12-31 06:04:24.003614+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12672:1791708376:9eb333ba1f68e8f05886395dbe501988', true, '2026-12-31 06:04:24.011304+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12672:1791708376:05ab6cdbd307aacd70394f56cd4739f8', true, '2026-12-31 06:04:24.159393+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12672:1791708376:cc043fe01c3e1607667dab64b3bf16dc', true, '2026-12-31 06:04:24.202864+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12672:1791708376:92e8babd8fe912de617c6a26391d62d5', true, '2026-12-31 06:04:24.361424+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12672:1791708376:cbec2ff8dde54db4c09c274c9bfac175', true, '2026-12-31 06:04:24.436893+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12668:1791708376:5e18676739da5c8b400105aadadcedf1', true, '2026-12-31 06:04:24.563019+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12672:1791708376:b6ec99f6614f853a79f4fc4ae34bef53', true, '2026-12-31 06:04:24.849755+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12672:1791708376:2b67b3a655e430b2c31b3109eb623126', true, '2026-12-31 06:04:24.935458+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12672:1791708376:39810f21519fc8fef9297b709806544f', true, '2026-12-31 06:04:25.080132+00');
INSERT INTO pgweave.decisions VALUES ('pgweave:b2959c36c8d5bcc4:0:12672:1791708376:baf03b026ea9f25fb7ab9c856d5e7aa3', true, '2026-12-31 06:04:25.20277+00');
INSERT INTO pgweave.departures VALUES ('785', 17502, 17502, '(0,1)', '775', 2, 17523, '(0,15)', '789');
INSERT INTO pgweave.departures VALUES ('785', 17502, 17502, '(0,3)', '775', 2, 17523, '(0,16)', '789');
INSERT INTO pgweave.departures VALUES ('785', 17546, 17546, '(0,1)', '778', 2, 17562, '(0,12)', '789');
INSERT INTO pgweave.departures VALUES ('785', 17546, 17546, '(0,3)', '778', 2, 17562, '(0,13)', '789');
INSERT INTO pgweave.identity VALUES ('b2959c36c8d5bcc4', 0, 's0', 5);
INSERT INTO pgweave.index_1 VALUES (16, 16);
INSERT INTO pgweave.index_1 VALUES (27, 27);
INSERT INTO pgweave.index_1 VALUES (2, 2);
INSERT INTO pgweave.index_1 VALUES (8, 8);
INSERT INTO pgweave.index_1 VALUES (6, 6);
INSERT INTO pgweave.index_1 VALUES (11, 11);
INSERT INTO pgweave.index_1 VALUES (12, 12);
INSERT INTO pgweave.index_1 VALUES (23, 23);
INSERT INTO pgweave.index_1 VALUES (28, 28);
INSERT INTO pgweave.index_1 VALUES (30, 30);
INSERT INTO pgweave.installation VALUES (5, '\x806e591bd7ec5ef21642762922d1a9785bfffd07e8d0bcfd26ba8399f9e12d97');
INSERT INTO pgweave.jobs VALUES (8, 'drain s2', 'done', NULL, NULL, NULL, 44, 1628, 0, 0, 0, '00:00:00.068', false, NULL, '2026-12-31 06:04:24.153701+00', '2026-12-31 06:04:24.540748+00');
INSERT INTO pgweave.jobs VALUES (13, 'rebalance', 'copying', 's1', 's2', 'waiting for transactions that have written the moving keys', 19, 692, 0, 0, 752, '00:00:00.201', false, NULL, '2026-12-31 06:04:24.840247+00', NULL);
INSERT INTO pgweave.proxies VALUES (1791708376, '\x84427c84566bc591fb5e60e75b631f66908c04b8b75fc036547edb68fc0c9633', 14);
INSERT INTO pgweave.unseen VALUES ('pgweave:b2959c36c8d5bcc4:2:12724:1791708376:b37e89a58c3d32547f23882d1d7acc12:0', '2026-12-31 06:04:26.408315+00');
INSERT INTO pgweave.waits VALUES (1791708376, '[{"id":546894353,"began":18446744073709551615,"since":1798697065278403,"backends":[[0,12672],[1,12674],[2,12675]],"yields":null,"write_yields":null}]', '2026-12-31 06:04:26.42999+00');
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
CREATE TRIGGER " pgweave_guard_1_insert" AFTER INSERT ON public.sails FOR EACH ROW EXECUTE FUNCTION pgweave.generated_465f0feca931ed77e02b853b('home');
ALTER TABLE public.sails ENABLE ALWAYS TRIGGER " pgweave_guard_1_insert";
CREATE TRIGGER " pgweave_guard_1_update" AFTER UPDATE OF harbour ON public.boats FOR EACH ROW WHEN (record_image_ne(ROW(old.harbour), ROW(new.harbour))) EXECUTE FUNCTION pgweave.generated_b939b2e9728f9c83b3511226('home');
ALTER TABLE public.boats ENABLE ALWAYS TRIGGER " pgweave_guard_1_update";
CREATE TRIGGER " pgweave_guard_1_update" AFTER UPDATE OF boat ON public.sails FOR EACH ROW WHEN (record_image_ne(ROW(old.boat), ROW(new.boat))) EXECUTE FUNCTION pgweave.generated_465f0feca931ed77e02b853b('home');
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
SET LOCAL ROLE app; PREPARE TRANSACTION 'pgweave:b2959c36c8d5bcc4:2:12724:1791708376:b37e89a58c3d32547f23882d1d7acc12:0';
BEGIN; SET LOCAL session_replication_role = replica; SET LOCAL pgweave.relocating = on; SET LOCAL pgweave.copying = 'to';
LOCK pgweave.entries IN ACCESS SHARE MODE;
LOCK pgweave.entries IN ROW EXCLUSIVE MODE;
LOCK pgweave.gate IN ROW EXCLUSIVE MODE;
LOCK pgweave.identity IN ACCESS SHARE MODE;
LOCK pgweave.index_1 IN ROW EXCLUSIVE MODE;
LOCK pgweave.proxies IN ACCESS SHARE MODE;
LOCK pgweave.unseen IN ACCESS SHARE MODE;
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
SET LOCAL ROLE app; PREPARE TRANSACTION 'pgweave:b2959c36c8d5bcc4:2:12743:1791708376:e8b8ac7c9d1c9cfd05b8f4f8ccc9762a:0';
