//! Adds pgweave's part of a plan to a shard's plan in XML or YAML, in the layout that Postgres uses.

use serde_json::Value;

/// `plans` has each shard's name and its whole output. `own` holds the entries that follow the first shard's.
pub fn as_yaml(plans: &[(&str, String)], own: &Value) -> String {
    // A shard's output is a list of one mapping.
    let entries = |plan: &str| plan.replacen("- ", "  ", 1);
    let mut text = plans.first().map_or(String::new(), |(_, plan)| entries(plan) + "\n");
    for (key, value) in own.as_object().into_iter().flatten() {
        put_yaml(&mut text, "  ", key, value);
        if key == "pgweave" && !plans.is_empty() {
            text += "    Shard Plans: \n";
            for (shard, plan) in plans {
                text += &format!("      - Shard: {}\n{}", Value::from(*shard), indented(&entries(plan), "      "));
            }
        }
    }
    text.replacen("  ", "- ", 1).trim_end().into()
}

/// JSON's scalars are YAML's too.
fn put_yaml(text: &mut String, indent: &str, key: &str, value: &Value) {
    *text += &format!("{indent}{key}: ");
    match value {
        Value::Object(entries) => {
            text.push('\n');
            entries.iter().for_each(|(key, value)| put_yaml(text, &format!("{indent}  "), key, value));
        }
        Value::Array(items) if !items.is_empty() => {
            text.push('\n');
            items.iter().for_each(|item| *text += &format!("{indent}  - {item}\n"));
        }
        scalar => *text += &format!("{scalar}\n"),
    }
}

/// Like [`as_yaml`].
pub fn as_xml(plans: &[(&str, String)], own: &Value) -> String {
    let elements = |plan: &str| {
        let inner = plan.split_once("<Query>\n").and_then(|(_, rest)| rest.rsplit_once("  </Query>"));
        inner.map_or(String::new(), |(inner, _)| inner.into())
    };
    let mut text = String::from("<explain xmlns=\"http://www.postgresql.org/2009/explain\">\n  <Query>\n");
    text.extend(plans.first().map(|(_, plan)| elements(plan)));
    for (key, value) in own.as_object().into_iter().flatten() {
        let mut more = String::new();
        if key == "pgweave" {
            more += "      <Shard-Plans>\n";
            for (shard, plan) in plans {
                more += &xml_element(
                    "        ",
                    "Item",
                    &serde_json::json!({"Shard": shard}),
                    &indented(&elements(plan), "      "),
                );
            }
            more += "      </Shard-Plans>\n";
        }
        text += &xml_element("    ", key, value, &more);
    }
    text + "  </Query>\n</explain>"
}

/// `more` is XML that follows the value's own elements.
fn xml_element(indent: &str, key: &str, value: &Value, more: &str) -> String {
    let (tag, inner) = (key.replace(' ', "-"), format!("{indent}  "));
    let nested = |children: String| format!("\n{children}{more}{indent}");
    let content = match value {
        Value::Object(entries) => nested(entries.iter().map(|(key, it)| xml_element(&inner, key, it, "")).collect()),
        Value::Array(items) => nested(items.iter().map(|item| xml_element(&inner, "Item", item, "")).collect()),
        Value::String(text) => text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        scalar => scalar.to_string(),
    };
    format!("{indent}<{tag}>{content}</{tag}>\n")
}

fn indented(text: &str, indent: &str) -> String {
    text.lines().map(|line| format!("{indent}{line}\n")).collect()
}
