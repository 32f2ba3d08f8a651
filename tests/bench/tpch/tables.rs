//! The eight TPC-H tables: their definitions, placements and rows.

use std::fmt::{Display, Write};

use tpchgen::generators as generate;

pub struct Table {
    pub name: &'static str,
    columns: &'static str,
    /// Its first column is the distribution key.
    primary_key: &'static str,
    /// Those that the primary key's index does not already cover.
    foreign_keys: &'static [&'static str],
    reference: bool,
    /// The rows at a scale factor, as COPY text with `|` between fields.
    pub rows: fn(f64) -> String,
}

pub const TABLES: [Table; 8] = [
    Table {
        name: "region",
        columns: "r_regionkey int, r_name char(25), r_comment varchar(152)",
        primary_key: "r_regionkey",
        foreign_keys: &[],
        reference: true,
        rows: |scale| copy_text(generate::RegionGenerator::new(scale, 1, 1).iter()),
    },
    Table {
        name: "nation",
        columns: "n_nationkey int, n_name char(25), n_regionkey int, n_comment varchar(152)",
        primary_key: "n_nationkey",
        foreign_keys: &["n_regionkey"],
        reference: true,
        rows: |scale| copy_text(generate::NationGenerator::new(scale, 1, 1).iter()),
    },
    Table {
        name: "part",
        columns: "p_partkey int, p_name varchar(55), p_mfgr char(25), p_brand char(10), p_type varchar(25), \
                  p_size int, p_container char(10), p_retailprice numeric(15, 2), p_comment varchar(23)",
        primary_key: "p_partkey",
        foreign_keys: &[],
        reference: false,
        rows: |scale| copy_text(generate::PartGenerator::new(scale, 1, 1).iter()),
    },
    Table {
        name: "supplier",
        columns: "s_suppkey int, s_name char(25), s_address varchar(40), s_nationkey int, s_phone char(15), \
                  s_acctbal numeric(15, 2), s_comment varchar(101)",
        primary_key: "s_suppkey",
        foreign_keys: &["s_nationkey"],
        reference: false,
        rows: |scale| copy_text(generate::SupplierGenerator::new(scale, 1, 1).iter()),
    },
    Table {
        name: "partsupp",
        columns: "ps_partkey int, ps_suppkey int, ps_availqty int, ps_supplycost numeric(15, 2), \
                  ps_comment varchar(199)",
        primary_key: "ps_partkey, ps_suppkey",
        foreign_keys: &["ps_suppkey"],
        reference: false,
        rows: |scale| copy_text(generate::PartSuppGenerator::new(scale, 1, 1).iter()),
    },
    Table {
        name: "customer",
        columns: "c_custkey int, c_name varchar(25), c_address varchar(40), c_nationkey int, c_phone char(15), \
                  c_acctbal numeric(15, 2), c_mktsegment char(10), c_comment varchar(117)",
        primary_key: "c_custkey",
        foreign_keys: &["c_nationkey"],
        reference: false,
        rows: |scale| copy_text(generate::CustomerGenerator::new(scale, 1, 1).iter()),
    },
    Table {
        name: "orders",
        columns: "o_orderkey bigint, o_custkey int, o_orderstatus char(1), o_totalprice numeric(15, 2), \
                  o_orderdate date, o_orderpriority char(15), o_clerk char(15), o_shippriority int, \
                  o_comment varchar(79)",
        primary_key: "o_orderkey",
        foreign_keys: &["o_custkey"],
        reference: false,
        rows: |scale| copy_text(generate::OrderGenerator::new(scale, 1, 1).iter()),
    },
    Table {
        name: "lineitem",
        columns: "l_orderkey bigint, l_partkey int, l_suppkey int, l_linenumber int, l_quantity numeric(15, 2), \
                  l_extendedprice numeric(15, 2), l_discount numeric(15, 2), l_tax numeric(15, 2), \
                  l_returnflag char(1), l_linestatus char(1), l_shipdate date, l_commitdate date, \
                  l_receiptdate date, l_shipinstruct char(25), l_shipmode char(10), l_comment varchar(44)",
        primary_key: "l_orderkey, l_linenumber",
        foreign_keys: &["l_partkey, l_suppkey", "l_suppkey"],
        reference: false,
        rows: |scale| copy_text(generate::LineItemGenerator::new(scale, 1, 1).iter()),
    },
];

impl Table {
    pub fn create(&self) -> String {
        format!("CREATE TABLE {} ({}, PRIMARY KEY ({}))", self.name, self.columns, self.primary_key)
    }

    pub fn place(&self) -> String {
        if self.reference {
            return format!("SELECT create_reference_table('{}')", self.name);
        }
        let key = self.primary_key.split_once(',').map_or(self.primary_key, |(first, _)| first);
        format!("SELECT create_distributed_table('{}', '{key}')", self.name)
    }

    pub fn copy(&self) -> String {
        format!("COPY {} FROM STDIN (DELIMITER '|')", self.name)
    }

    /// Indexes and statistics.
    pub fn after_load(&self) -> Vec<String> {
        let indexes = self.foreign_keys.iter().map(|columns| format!("CREATE INDEX ON {} ({columns})", self.name));
        indexes.chain([format!("VACUUM ANALYZE {}", self.name)]).collect()
    }
}

fn copy_text(rows: impl Iterator<Item = impl Display>) -> String {
    let mut text = String::new();
    for row in rows {
        write!(text, "{row}").expect("a string takes any write");
        // The generator ends the last field with a delimiter too.
        text.pop();
        text.push('\n');
    }
    text
}
