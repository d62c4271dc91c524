//! Tables for people, JSON and YAML for programs, and questions.

use std::io::{ErrorKind, Write};

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;
use wharfinger_storage::model::text::clip;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub struct Output {
    /// How to print the result
    #[arg(short, long, value_enum, ignore_case = true, default_value = "table", global = true, value_name = "FORMAT")]
    output: Format,
}

/// A heading, and how to fill its cell.
pub type Column<'a, T> = (&'a str, fn(&T) -> Option<String>);

impl Output {
    pub fn list<T: Serialize>(&self, items: &[T], columns: &[Column<T>], if_empty: &str) -> Result<()> {
        if items.is_empty() && self.output == Format::Table {
            eprintln!("{if_empty}");
            return Ok(());
        }
        self.one(&json!({ "items": items }), &table(items, columns))
    }

    /// On stderr, so that a pipe gets only rows.
    pub fn below_table(&self, note: Option<String>) {
        if let Some(note) = note.filter(|_| self.output == Format::Table) {
            eprintln!("{note}");
        }
    }

    /// `text` is for people. A stranger's words in it can neither steer the terminal nor add lines.
    pub fn one(&self, value: &impl Serialize, text: &[String]) -> Result<()> {
        print(&match self.output {
            Format::Table => text.iter().map(|line| clip(line, 4096) + "\n").collect(),
            Format::Json => serde_json::to_string_pretty(value)? + "\n",
            Format::Yaml => serde_saphyr::to_string(value)?,
        })
    }
}

pub fn table<T>(items: &[T], columns: &[Column<T>]) -> Vec<String> {
    let cell = |item: &T, (_, fill): &Column<T>| {
        fill(item).filter(|text| !text.is_empty()).map_or("-".into(), |text| clip(&text, 1024))
    };
    let mut rows: Vec<Vec<String>> = vec![columns.iter().map(|(heading, _)| heading.to_string()).collect()];
    rows.extend(items.iter().map(|item| columns.iter().map(|column| cell(item, column)).collect()));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0) + 3;
    let widths: Vec<usize> = (0..columns.len()).map(width).collect();
    let line =
        |row: &Vec<String>| row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().into()).collect()
}

/// Unlike `print!`, takes a closed pipe calmly.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// Shows the plan, and fails unless it is agreed to.
    pub fn ask(&self, plan: &[String]) -> Result<()> {
        plan.iter().for_each(|line| eprintln!("{}", clip(line, 4096)));
        if self.yes {
            return Ok(());
        }
        ensure!(
            answer("Type yes to go on")?.eq_ignore_ascii_case("yes"),
            "nothing was changed: answer yes, or give --yes"
        );
        Ok(())
    }

    /// The index of the choice that is picked. `None` if there is nobody to ask, or they pass.
    pub fn choose(&self, question: &str, choices: &[String]) -> Result<Option<usize>> {
        if self.yes {
            return Ok(None);
        }
        eprintln!("{}", clip(question, 4096));
        choices.iter().zip(1..).for_each(|(choice, number)| eprintln!("  {number}: {}", clip(choice, 4096)));
        let number = answer("Type its number, or nothing to decide later")?;
        let index = number
            .parse::<usize>()
            .ok()
            .and_then(|number| number.checked_sub(1))
            .filter(|index| *index < choices.len());
        ensure!(
            index.is_some() || number.is_empty(),
            "nothing was changed: answer with a number from 1 to {}",
            choices.len()
        );
        Ok(index)
    }
}

fn answer(prompt: &str) -> Result<String> {
    eprint!("{prompt}: ");
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    Ok(line.trim().into())
}

/// What became of an object, as kubectl says it.
pub fn report(output: &Output, kind: &str, name: &str, result: &str) -> Result<()> {
    output.one(&serde_json::json!({ "name": name, "result": result }), &[format!("{kind}/{name} {result}")])
}
