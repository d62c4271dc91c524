//! A file of templates, which ships beside a plugin. The grant gives its variables, and may replace any of its keys.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use crate::config::field::Field;
use crate::config::files::{Files, read_capped};
use crate::config::problem::{Origin, Problem};
use crate::config::yaml::{self, Node, Value};
use crate::model::size;
use crate::model::text::{sha256, unknown};

const VERSION: &str = "1";
pub const MAX_FILE_BYTES: u64 = 64 << 10;
/// With its aliases and variables written out.
const MAX_EXPANDED_BYTES: usize = 256 << 10;
const MAX_VARIABLE_BYTES: usize = 1024;
/// These say where the host goes, with which credential, and where it writes.
const OPERATORS_KEYS: [&str; 6] = ["url", "ca", "fingerprint", "credential", "state", "templates"];
/// A grant that has one of these replaces single entries of the file's.
const MERGED_KEYS: [&str; 2] = ["run", "lookups"];

type Entries = Vec<(String, Node)>;

pub fn is_file_name(text: &str) -> bool {
    !text.contains(['/', '\0']) && !text.starts_with('.') && text.ends_with(".yaml") && text.len() <= 255
}

/// The grant with the keys of its file, which all get the line of its `templates`. `None` if it names no file.
pub(crate) fn expand(grant: &Field, files: &Files) -> Result<Option<Node>, Problem> {
    let own = grant.entries()?;
    let Some((_, field)) = own.iter().find(|(key, _)| *key == "templates") else { return Ok(None) };
    let section = field.section(&["file", "sha256", "variables"])?;
    let name = section
        .require("file", "truenas.yaml")?
        .matching(is_file_name, "the name of a .yaml file in the plugin folder")?;
    let pins = section.optional("sha256", Field::digests)?;
    let given = section.optional("variables", Field::entries)?.unwrap_or_default();

    let path = files.beside_plugins(&name);
    let in_file = |message: String| field.problem(message).in_templates_file();
    let bytes = read_capped(&path, MAX_FILE_BYTES).map_err(|error| {
        let origin =
            if error.kind() == ErrorKind::NotFound { Origin::MissingTemplatesFile } else { Origin::TemplatesFile };
        Problem { origin, ..field.problem(format!("cannot read {}: {error}", path.display())) }
    })?;
    let digest = sha256(&bytes);
    if files.is_altered(&path, &digest) {
        return Err(in_file(format!("{} has changed since it was pulled", path.display())));
    }
    if pins.is_some_and(|pins| !pins.contains(&digest)) {
        return Err(in_file(format!("{} has the sha256 {digest}: read it, and then pin that", path.display())));
    }
    files.note_read(&name, &path);
    let document = yaml::parse_bytes(&bytes).map_err(|problem| in_file(problem.in_file(&path)))?;
    let too_large = || {
        in_file(format!("{name} is larger than {}, once it is written out", size::format(MAX_EXPANDED_BYTES as u64)))
    };
    if document.bytes() > MAX_EXPANDED_BYTES {
        return Err(too_large());
    }
    let (declared, mut entries) = split(&document).map_err(|message| in_file(format!("{name}: {message}")))?;
    let variables = variables(&declared, &given, field).map_err(Problem::in_templates_file)?;
    for (_, node) in &mut entries {
        *node = substitute(node, &variables, field.line()).map_err(Problem::in_templates_file)?;
    }
    for (key, field) in &own {
        replace(&mut entries, key, field.node())?;
    }
    let expanded = Node::new(grant.line(), Value::Map(entries))?;
    if expanded.bytes() > MAX_EXPANDED_BYTES { Err(too_large()) } else { Ok(Some(expanded)) }
}

fn below<'a>(field: &Field<'a>, key: &str) -> Option<Field<'a>> {
    field.entries().ok()?.into_iter().find(|(name, _)| *name == key).map(|(_, field)| field)
}

/// With the keys of a file among a grant's, no mistake can be laid at the config's door.
pub(crate) fn blame(grant: &Field, mut problem: Problem) -> Problem {
    let Some(name) = below(grant, "templates").and_then(|own| below(&own, "file")?.text().ok()) else { return problem };
    problem.key += &format!(" (here, or in {name})");
    problem.in_templates_file()
}

/// The `sha256` that a backend's grants give for their file, even if the rest cannot be read. `None` if they name no file.
pub(crate) fn pins_in(grants: &Field) -> Option<Vec<String>> {
    let templates = grants.entries().ok()?.iter().find_map(|(_, grant)| below(grant, "templates"))?;
    Some(below(&templates, "sha256").and_then(|pins| pins.digests().ok()).unwrap_or_default())
}

fn entries_of(node: &Node) -> Entries {
    if let Value::Map(entries) = &*node.value { entries.clone() } else { Vec::new() }
}

/// Its variables, and the keys that it has for the grant.
fn split(document: &Node) -> Result<(Entries, Entries), String> {
    let mut entries = entries_of(document);
    let mut take = |key: &str| entries.iter().position(|(name, _)| name == key).map(|index| entries.remove(index).1);
    if !take("version").is_some_and(|node| matches!(&*node.value, Value::Scalar(version) if version == VERSION)) {
        return Err(format!(
            "it lacks `version: {VERSION}`: add that, or upgrade the host if the file is a later one's"
        ));
    }
    let declared = take("variables").map(|node| entries_of(&node)).unwrap_or_default();
    entries.retain(|(key, _)| !key.starts_with("x-"));
    match entries.iter().find(|(key, _)| OPERATORS_KEYS.contains(&&**key)) {
        Some((key, _)) => Err(format!("a file of templates may not have `{key}`: move that to the config")),
        None => Ok((declared, entries)),
    }
}

/// Each by its spelling, `${name}`. One that is declared with no value must be given.
fn variables(declared: &Entries, given: &[(&str, Field)], field: &Field) -> Result<BTreeMap<String, Node>, Problem> {
    for (name, value) in given {
        if !declared.iter().any(|(known, _)| known == name) {
            return Err(value.problem(unknown("variable", name, declared.iter().map(|(known, _)| &**known))));
        }
    }
    let mut variables = BTreeMap::new();
    for (name, default) in declared {
        let value = given.iter().find(|(known, _)| known == name).map_or(default, |(_, value)| value.node());
        if matches!(*value.value, Value::Null) {
            return Err(field.problem(format!("the file needs the variable `{name}`: give it under `variables`")));
        }
        if value.bytes() > MAX_VARIABLE_BYTES {
            return Err(field.problem(format!("the variable `{name}` is larger than {MAX_VARIABLE_BYTES} bytes")));
        }
        variables.insert(format!("${{{name}}}"), value.clone());
    }
    Ok(variables)
}

/// A variable that stands alone may be a number or a list.
fn substitute(node: &Node, variables: &BTreeMap<String, Node>, line: usize) -> Result<Node, Problem> {
    let value = match &*node.value {
        Value::Scalar(text) if variables.contains_key(text) => {
            return substitute(&variables[text], &BTreeMap::new(), line);
        }
        Value::Scalar(text) => Value::Scalar(substitute_in(text, variables, line)?),
        Value::Null => Value::Null,
        Value::List(items) => {
            Value::List(items.iter().map(|item| substitute(item, variables, line)).collect::<Result<_, _>>()?)
        }
        Value::Map(entries) => {
            let entry = |(key, item): &(String, Node)| Ok((key.clone(), substitute(item, variables, line)?));
            Value::Map(entries.iter().map(entry).collect::<Result<_, _>>()?)
        }
    };
    node.with(line, value)
}

fn substitute_in(text: &str, variables: &BTreeMap<String, Node>, line: usize) -> Result<String, Problem> {
    let mut parts = text.split("${");
    let mut filled = parts.next().unwrap_or_default().to_string();
    for part in parts {
        let found =
            part.split_once('}').and_then(|(name, rest)| Some((name, variables.get(&format!("${{{name}}}"))?, rest)));
        match found.map(|(name, node, rest)| (name, &*node.value, rest)) {
            Some((_, Value::Scalar(value), rest)) => filled += &format!("{value}{rest}"),
            Some((name, ..)) => {
                return Err(Problem::at_line(line, format!("the variable `{name}` must be a single value")));
            }
            None => filled += &format!("${{{part}"),
        }
    }
    Ok(filled)
}

fn replace(entries: &mut Entries, key: &str, new: &Node) -> Result<(), Problem> {
    let old = entries.iter().position(|(name, _)| name == key).map(|index| entries.remove(index).1);
    let node = match (old, &*new.value) {
        (Some(old), Value::Map(changes)) if MERGED_KEYS.contains(&key) => {
            let mut merged = entries_of(&old);
            merged.retain(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
            merged.extend(changes.iter().cloned());
            Node::new(new.line, Value::Map(merged))?
        }
        _ => new.clone(),
    };
    entries.push((key.into(), node));
    Ok(())
}
