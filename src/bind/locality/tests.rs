use std::sync::Arc;

use serde_json::{Value, json};

use super::{expression_stays_on_shard, keys_of_calls, trigger_stays_on_shard};
use crate::bind::{Names, bind};
use crate::catalog::{Catalog, Snapshot};
use crate::sql::tree::Name;
use crate::sql::{Bounds, Tokens, lex};

const AFTER_ALL: u16 = 1 | 4 | 8 | 16;
const AFTER_INSERT: u16 = 1 | 4;
const BEFORE_STORE: u16 = 1 | 2 | 4 | 16;

/// The planner's fixture, to which a test adds code.
struct Sketch(Value);

fn fixture(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/plans/fixture/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

impl Sketch {
    fn new() -> Self {
        let sketch = Self(serde_json::from_str(&fixture("schema.json")).unwrap());
        sketch
            .function("count_of", &[("who", 23)], "sql", "SELECT count(*) FROM orders WHERE tenant = who")
            .function("count_of", &[("who", 23), ("whom", 23)], "sql", "SELECT count(*) FROM orders WHERE tenant = $2")
            .function("count_by_text", &[("who", 25)], "sql", "SELECT count(*) FROM orders WHERE tenant = who::int")
            .function("shadowed", &[("qty", 23)], "sql", "SELECT count(*) FROM orders WHERE tenant = qty")
            .function("again", &[("k", 20)], "plpgsql", "BEGIN RETURN again(k) + count_of(k::int); END")
    }

    fn function(mut self, name: &str, parameters: &[(&str, u32)], language: &str, source: &str) -> Self {
        let parameters =
            Vec::from_iter(parameters.iter().map(|(name, oid)| json!({"name": name, "mode": "i", "base_type": oid})));
        self.0["functions"].as_array_mut().unwrap().push(json!({
            "schema": "public", "name": name, "volatile": true, "aggregate": false, "takes_row": false,
            "language": language, "source": source, "parameters": parameters,
        }));
        self
    }

    fn relation(&mut self, name: &str) -> &mut Value {
        self.0["relations"].as_array_mut().unwrap().iter_mut().find(|each| each["name"] == name).unwrap()
    }

    fn trigger(mut self, table: &str, events: u16, body: &str) -> Self {
        let function = format!("on_{table}");
        self.relation(table)["triggers"] = json!([{
            "name": "t", "function": function, "for_each_row": events & 1 != 0, "before": events & 2 != 0,
            "events": events, "enabled": true,
        }]);
        let is_whole = body.starts_with("DECLARE") || body.starts_with('#');
        self.function(
            &function,
            &[],
            "plpgsql",
            &if is_whole { body.into() } else { format!("BEGIN {body} RETURN NEW; END") },
        )
    }

    fn policy(mut self, table: &str, using: &str) -> Self {
        self.relation(table)["policies"] = json!([{"name": "p", "command": "*", "using": using}]);
        self.relation(table)["row_security"] = json!(true);
        self
    }

    fn catalog(self) -> Catalog {
        let snapshot = Snapshot { schema: serde_json::from_value(self.0).unwrap(), ..Snapshot::default() };
        Catalog::new(1, serde_json::from_str(&fixture("map.json")).unwrap(), Arc::new(snapshot)).unwrap()
    }

    fn stays(self, table: &str) -> bool {
        let catalog = self.catalog();
        let table = catalog.resolve(&Name { schema: None, name: table.into() }, &["public".into()]).unwrap();
        trigger_stays_on_shard(&catalog, table, &table.triggers[0])
    }
}

/// Each line starts with `+` if its code stays, and with `-` if not.
fn check(cases: &str, stays: impl Fn(&str) -> bool) {
    let is_wrong = |line: &&str| stays(&line[2..]) != line.starts_with('+');
    let wrong = Vec::from_iter(cases.trim().lines().map(str::trim).filter(is_wrong));
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn statements_must_be_limited_to_the_rows_key() {
    let cases = "
        + NEW.note := upper(NEW.note);
        + UPDATE items SET product = 1 WHERE tenant = NEW.tenant;
        + DELETE FROM items WHERE tenant IN (NEW.tenant, OLD.tenant);
        + UPDATE items SET product = 1 WHERE tenant = coalesce(NEW.tenant, OLD.tenant);
        - UPDATE items SET product = 1 WHERE tenant = coalesce(NEW.tenant, 0);
        - UPDATE items SET product = 1 WHERE tenant = NEW.id;
        - UPDATE items SET product = 1 WHERE tenant = NEW.tenant OR product = 1;
        - UPDATE items SET product = 1 WHERE tenant = NEW.tenant + 1;
        - UPDATE items SET tenant = 1 WHERE tenant = NEW.tenant;
        + PERFORM FROM items JOIN orders USING (tenant) WHERE orders.tenant = NEW.tenant;
        - PERFORM FROM items JOIN orders ON id = order_id WHERE orders.tenant = NEW.tenant;
        - PERFORM FROM items LEFT JOIN orders o ON items.tenant = NEW.tenant AND o.tenant = NEW.tenant;
        - PERFORM FROM (SELECT * FROM items LIMIT 1) i WHERE tenant = NEW.tenant;
        + PERFORM FROM big WHERE tenant = NEW.tenant;
        - PERFORM FROM totals;
        - PERFORM FROM payments WHERE id = NEW.tenant;
        + WITH items AS (SELECT 1 AS regions) SELECT extract(day FROM now()) INTO NEW.qty FROM items;
        + PERFORM FROM products;
        - PERFORM FROM products FOR UPDATE;
        - UPDATE products SET name = '';
        - PERFORM FROM regions;
        - PERFORM FROM pg_class;
        - PERFORM nextval('posts_id_seq');
        - PERFORM pg_advisory_xact_lock(1);
        - PERFORM pg_notify('a', 'b');
        - NOTIFY a;
        - PERFORM set_config('app.n', '1', true);
        - EXECUTE 'SELECT 1';
        - CREATE TABLE t ();
        - NEW.qty := TG_RELID;
        + NEW.note := TG_RELID::regclass::text;";
    check(cases, |body| Sketch::new().trigger("orders", AFTER_ALL, body).stays("orders"));
}

#[test]
fn new_rows_must_have_the_rows_key() {
    let cases = "
        + INSERT INTO items VALUES (coalesce(NEW.tenant, OLD.tenant), 1, 2);
        - INSERT INTO items VALUES (NEW.tenant, 1, 2);
        + IF TG_OP <> 'DELETE' THEN INSERT INTO items (product, tenant) VALUES (1, NEW.tenant); END IF;
        + CASE TG_OP WHEN 'INSERT', 'UPDATE' THEN NULL; ELSE INSERT INTO items SELECT OLD.tenant; END CASE;
        + IF TG_OP IN ('INSERT') THEN RETURN NULL; END IF; INSERT INTO items VALUES (OLD.tenant);
        + INSERT INTO people VALUES (NEW.tenant, 1);
        - INSERT INTO people VALUES (NEW.id, 1);
        - INSERT INTO people (id) VALUES (1);
        + INSERT INTO items SELECT tenant FROM orders WHERE tenant = coalesce(NEW.tenant, OLD.tenant);
        - INSERT INTO items SELECT id FROM orders WHERE tenant = NEW.tenant;
        - INSERT INTO items SELECT tenant FROM orders WHERE tenant = NEW.tenant GROUP BY ROLLUP (tenant);
        - INSERT INTO people VALUES ((json_each('{}')).*, NEW.tenant);
        + INSERT INTO orders VALUES (NEW.*) ON CONFLICT (tenant, id) DO UPDATE SET qty = 1;
        + INSERT INTO orders SELECT OLD.*;
        - INSERT INTO people VALUES (NEW.tenant, 1) ON CONFLICT (email) DO NOTHING;
        - BEGIN INSERT INTO people VALUES (NEW.tenant, 1); EXCEPTION WHEN others THEN NULL; END;
        + BEGIN INSERT INTO orders VALUES (NEW.tenant, 1); EXCEPTION WHEN others THEN NULL; END;
        + INSERT INTO posts VALUES (NEW.tenant);
        - INSERT INTO posts (title) VALUES ('');";
    check(cases, |body| Sketch::new().trigger("orders", AFTER_ALL, body).stays("orders"));
}

#[test]
fn keys_are_traced_through_variables_and_calls() {
    let cases = "
        + DECLARE k int := NEW.tenant; BEGIN DELETE FROM items WHERE tenant = k; END
        + DECLARE k orders.tenant%TYPE; BEGIN k := NEW.tenant; INSERT INTO items VALUES (k); END
        - DECLARE k int := NEW.tenant; BEGIN IF NEW.qty > 0 THEN k := 1; END IF; DELETE FROM items WHERE tenant = k; END
        - DECLARE k int := NEW.tenant; BEGIN LOOP DELETE FROM items WHERE tenant = k; k := k + 1; END LOOP; END
        - DECLARE k int := NEW.tenant; BEGIN k := 1; k := NEW.tenant; EXCEPTION WHEN others THEN PERFORM count_of(k); END
        - DECLARE k int := NEW.tenant; BEGIN <<b>> BEGIN k := 1; EXIT b; k := NEW.tenant; END; PERFORM count_of(k); END
        - DECLARE k int := NEW.tenant; j ALIAS FOR k; BEGIN j := 1; PERFORM count_of(k); END
        - DECLARE k int := NEW.tenant; BEGIN FOR k IN 1..2 LOOP PERFORM count_of(k); END LOOP; END
        - DECLARE k int := NEW.tenant; BEGIN SELECT 1 INTO k; PERFORM count_of(k); END
        - DECLARE k int := NEW.tenant; BEGIN GET DIAGNOSTICS k = ROW_COUNT; PERFORM count_of(k); END
        - DECLARE k numeric(2, -1) := NEW.tenant; BEGIN DELETE FROM items WHERE tenant = k; END
        + DECLARE r record; BEGIN r := NEW; PERFORM count_of(r.tenant); END
        + DECLARE r orders; BEGIN r := coalesce(NEW, OLD); r.qty := 1; PERFORM count_of(r.tenant); END
        - DECLARE r orders; BEGIN r := NEW; r.tenant := r.id; PERFORM count_of(r.tenant); END
        + DECLARE r record; BEGIN FOR r IN SELECT * FROM items WHERE tenant = NEW.tenant LOOP INSERT INTO items VALUES (r.tenant); END LOOP; END
        + DECLARE c CURSOR (k int) FOR SELECT FROM items WHERE tenant = k; BEGIN OPEN c(NEW.tenant); CLOSE c; END
        - DECLARE c CURSOR (k int) FOR SELECT FROM items WHERE tenant = k; BEGIN OPEN c(NEW.id); CLOSE c; END
        - #variable_conflict use_column DECLARE product int := NEW.tenant; BEGIN DELETE FROM items WHERE tenant = product; END
        - #variable_conflict use_variable DECLARE tenant int; BEGIN DELETE FROM items WHERE tenant = NEW.tenant; END
        + PERFORM count_of(NEW.tenant), count_of(1, NEW.tenant), count_of(whom => NEW.tenant, who => 1);
        - PERFORM count_of(NEW.tenant, 1);
        - PERFORM count_by_text(NEW.tenant::text);
        - PERFORM shadowed(NEW.tenant);
        + PERFORM again(NEW.tenant);
        + PERFORM count_of(tenant) FROM items WHERE tenant = NEW.tenant;
        - UPDATE items SET product = 1 WHERE (tenant, product) = (NEW.tenant, NEW.tenant) RETURNING count_of(product) INTO NEW.qty;
        - PERFORM order_count();";
    check(cases, |body| Sketch::new().trigger("orders", AFTER_INSERT, body).stays("orders"));
}

#[test]
fn a_before_trigger_must_keep_the_key() {
    let cases = "
        + NEW.qty := 1;
        + IF NEW.qty < 0 THEN RETURN NULL; END IF;
        + IF TG_OP = 'UPDATE' THEN NEW.tenant := OLD.tenant; END IF;
        + IF NEW.qty < 0 THEN RETURN OLD; END IF;
        - NEW.tenant := 1;
        - SELECT 1, 2 INTO NEW.qty, NEW.tenant;
        - SELECT * INTO NEW FROM products;
        - NEW := jsonb_populate_record(NEW, '{}');
        - RETURN (1, 2, 3, 4, 'x')::orders;";
    check(cases, |body| Sketch::new().trigger("orders", BEFORE_STORE, body).stays("orders"));
}

#[test]
fn the_code_of_the_tables_that_code_uses_must_stay_too() {
    let writer = || Sketch::new().trigger("orders", AFTER_INSERT, "INSERT INTO items VALUES (NEW.tenant);");
    assert!(writer().trigger("items", AFTER_ALL, "DELETE FROM orders WHERE tenant = OLD.tenant;").stays("orders"));
    assert!(!writer().trigger("items", AFTER_ALL, "DELETE FROM regions;").stays("orders"));
    assert!(writer().trigger("items", 1 | 8, "DELETE FROM regions;").stays("orders"));
    assert!(!writer().trigger("items", 4, "").stays("orders"));
    assert!(writer().policy("items", "(public.count_of(tenant) > 0)").stays("orders"));
    assert!(!writer().policy("items", "(public.count_of(product) > 0)").stays("orders"));
}

#[test]
fn a_local_tables_trigger_must_use_no_distributed_table() {
    let cases = "
        + UPDATE products SET name = nextval('posts_id_seq'); NOTIFY a; PERFORM FROM pg_class;
        + WITH orders AS (SELECT 1) SELECT 1 INTO NEW.id FROM orders;
        - PERFORM FROM orders WHERE tenant = NEW.id;
        - PERFORM FROM big;
        - TRUNCATE items;
        - EXECUTE 'SELECT 1';
        - CREATE TABLE t ();";
    check(cases, |body| Sketch::new().trigger("regions", AFTER_ALL, body).stays("regions"));
    let writer = Sketch::new().trigger("regions", 4, "DELETE FROM products;");
    assert!(!writer.trigger("products", 8, "DELETE FROM items;").stays("regions"));
}

#[test]
fn a_policy_must_be_correlated_with_its_rows_key() {
    let cases = "
        + (note = current_setting('app.who'::text))
        + (tenant IN ( SELECT items.tenant FROM public.items WHERE (items.product = 1)))
        + ((qty = 1) OR (EXISTS ( SELECT 1 FROM public.items i WHERE (i.tenant = orders.tenant))))
        + (NOT (EXISTS ( SELECT 1 FROM public.items i WHERE ((i.tenant)::bigint = orders.tenant))))
        - (NOT (tenant IN ( SELECT items.tenant FROM public.items)))
        - (id IN ( SELECT items.tenant FROM public.items))
        - (tenant IN ( SELECT items.tenant FROM public.items LIMIT 1))
        - (EXISTS ( SELECT 1 FROM public.items i WHERE (i.order_id = orders.id)))
        + (id IN ( SELECT products.id FROM public.products))
        - (id IN ( SELECT regions.id FROM public.regions))
        + (public.count_of(tenant) > 0)
        - (public.count_of(id) > 0)";
    let catalog = Sketch::new().catalog();
    let orders = catalog.resolve(&Name { schema: None, name: "orders".into() }, &["public".into()]).unwrap();
    check(cases, |text| expression_stays_on_shard(&catalog, orders, text));
}

#[test]
fn a_call_keeps_to_the_keys_in_its_arguments() {
    let catalog = Sketch::new().catalog();
    let (search_path, bounds) = (&["public".into()], Bounds { depth: 200, operators: 1000 });
    let names = Names {
        catalog: &catalog,
        search_path,
        temporary: &[],
        overloads: &[],
        role: "",
        readable: &[],
        bytewise: false,
        bounds,
    };
    let keys = |text: &str| {
        let mut list = Vec::new();
        lex(text, &mut list);
        let tokens = Tokens { text, list: &list };
        keys_of_calls(names, tokens, &bind(names, tokens).ok().unwrap()).map(|proven| proven.keys.len())
    };
    assert_eq!(keys("SELECT count_of(1), count_of(id, $1) FROM products"), Some(2));
    assert_eq!(keys("SELECT count_of(tenant) FROM orders WHERE tenant = 1"), Some(1));
    assert_eq!(keys("SELECT count_of(tenant) FROM orders"), None);
    assert_eq!(keys("SELECT count_of(1 + 1)"), None);
    assert_eq!(keys("SELECT count_of(1), order_count()"), None);
}
