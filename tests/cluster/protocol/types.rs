//! User types have other OIDs on each shard. Clients see only the home shard's.

use super::Pair;
use crate::support::{Message, Mode, SHARDS, Site, key_on, plain};

/// A binary array of one element.
fn array_of(element_type: u32, element: &[u8]) -> Vec<u8> {
    [[1, 0, element_type, 1, 1, element.len() as u32].map(u32::to_be_bytes).as_flattened(), element].concat()
}

#[test]
fn clients_see_and_send_the_home_shards_oids() {
    let site = Site::new();
    let mut client = site.client();
    client.ok("CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE felt AS (mood mood)");
    client.ok("CREATE TABLE diary (k int, one mood, many mood[], wrapped felt)");
    client.ok("SELECT create_distributed_table('diary', 'k')");
    let mut oid = |name: &str| client.number(&format!("SELECT '{name}'::regtype::oid")) as u32;
    let oids = [oid("mood"), oid("mood[]"), oid("felt")];
    let mood_on = |shard| site.shard(shard).number("SELECT 'mood'::regtype::oid") as u32;
    assert_eq!(oids[0], mood_on(0));
    assert!(plain() || (1..SHARDS).any(|shard| mood_on(shard) != oids[0]), "the shards' OIDs must differ");

    let array = array_of(oids[0], b"glad");
    let record = [[1, oids[0], 3].map(u32::to_be_bytes).as_flattened(), b"sad"].concat();
    let parse = Message::parse("add", "INSERT INTO diary VALUES ($1, $2, $3, $4)", &[23, oids[0]]);
    assert_eq!(client.exchange(&[parse, Message::describe(b'S', "add")]).ok().param_types[1..], oids);
    for shard in 0..SHARDS {
        let key = (key_on(shard) as i32).to_be_bytes();
        let params = [&key[..], b"sad", &array, &record].map(Some);
        client.exchange(&[Message::bind_formats("", "add", &[1], &params, &[]), Message::execute("", 0)]).ok();
    }

    let dump = client.ok("COPY diary TO STDOUT (FORMAT binary)").copy_data();
    assert_eq!(dump.windows(array.len()).filter(|bytes| *bytes == array).count(), SHARDS);
    client.run_with_input("COPY diary FROM STDIN (FORMAT binary)", Mode::Simple, &[], &dump).ok();

    let on_one_shard = (0..SHARDS).map(|shard| format!("WHERE k = {}", key_on(shard)));
    for rest in on_one_shard.chain(["", "ORDER BY k", "GROUP BY 1, 2, 3"].map(String::from)) {
        let answer = client.run(&format!("SELECT one, many, wrapped FROM diary {rest}"), Mode::Binary, &[]).ok();
        assert_eq!(Vec::from_iter(answer.columns.iter().map(|column| column.type_oid)), oids, "{rest}");
        assert!(!answer.rows.is_empty(), "{rest}");
        for row in answer.rows {
            assert_eq!(row, [b"sad".to_vec(), array.clone(), record.clone()].map(Some), "{rest}");
        }
    }
}

#[test]
fn the_standard_aggregates_of_json() {
    let mut pair = Pair::new();
    // Before Postgres 16, both sides give the same error.
    for call in ["json_array_length(json_arrayagg(k))", "json_objectagg(v : k)::jsonb"] {
        pair.both(|client| client.query(&format!("SELECT {call} FROM t")));
    }
}
