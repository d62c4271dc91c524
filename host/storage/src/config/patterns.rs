//! Bounds the time that a config's regular expressions take to compile.
//!
//! The regex crate limits the size of what it builds, but not the work on the way: to ignore case, it visits each
//! character of a class. So cost is counted in characters, from the syntax alone.

use std::collections::HashSet;
use std::convert::Infallible;

use regex_syntax::ast::{self, Ast, ClassSetBinaryOp, ClassSetItem, Flag, Flags, Span};
use regex_syntax::hir::{Class, HirKind};

const MAX_COUNT: usize = 128;
const MAX_BYTES: usize = 1024;
const MAX_COST: usize = 48_000_000;
/// To look up a class such as `\w` or `\p{L}`.
const TABLE_COST: usize = 16_000;
const ALL_CHARACTERS: usize = char::MAX as usize;

/// Those of one file.
#[derive(Default)]
pub struct Patterns {
    seen: HashSet<String>,
    cost: usize,
}

impl Patterns {
    /// Returns whether it is new.
    pub fn add(&mut self, pattern: &str) -> Result<bool, String> {
        if pattern.len() > MAX_BYTES {
            return Err(format!("is longer than {MAX_BYTES} bytes"));
        }
        if !self.seen.insert(pattern.into()) {
            return Ok(false);
        }
        if self.seen.len() > MAX_COUNT {
            return Err(format!("the config has more than {MAX_COUNT} different patterns: use fewer"));
        }
        // One that does not parse is refused when it is compiled.
        if let Ok(syntax) = ast::parse::Parser::new().parse(pattern) {
            let Ok(cost) = ast::visit(&syntax, Meter { pattern, ignores_case: false, cost: 0 });
            self.cost = self.cost.saturating_add(cost);
        }
        if self.cost > MAX_COST {
            return Err("with this one, the config's patterns are too slow to compile: \
                        drop `(?i)`, or write classes such as `\\w` and `\\p{L}` as `[A-Za-z]`"
                .into());
        }
        Ok(true)
    }
}

struct Meter<'a> {
    pattern: &'a str,
    /// From the first mention of the flag to the pattern's end.
    ignores_case: bool,
    cost: usize,
}

impl Meter<'_> {
    fn note_flags(&mut self, flags: &Flags) {
        self.ignores_case |= flags.flag_state(Flag::CaseInsensitive) == Some(true);
    }

    fn count_characters(&mut self, characters: usize) {
        if self.ignores_case {
            self.cost += characters;
        }
    }

    fn count_table(&mut self, span: &Span, is_negated: bool) {
        self.cost += TABLE_COST;
        if self.ignores_case {
            let class = self.pattern.get(span.start.offset..span.end.offset).filter(|_| !is_negated);
            self.cost += class.and_then(characters_in).unwrap_or(ALL_CHARACTERS);
        }
    }
}

fn characters_in(class: &str) -> Option<usize> {
    let HirKind::Class(Class::Unicode(class)) = regex_syntax::parse(class).ok()?.into_kind() else { return None };
    Some(class.iter().map(|range| range.len()).sum())
}

#[expect(clippy::wildcard_enum_match_arm, reason = "the enums are the parser's")]
impl ast::Visitor for Meter<'_> {
    type Output = usize;
    type Err = Infallible;

    fn finish(self) -> Result<usize, Infallible> {
        Ok(self.cost)
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<(), Infallible> {
        match node {
            Ast::Flags(set) => self.note_flags(&set.flags),
            Ast::Group(group) => group.flags().into_iter().for_each(|flags| self.note_flags(flags)),
            Ast::ClassUnicode(class) => self.count_table(&class.span, class.is_negated()),
            // Outside brackets, it is known to hold both cases.
            Ast::ClassPerl(_) => self.cost += TABLE_COST,
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Infallible> {
        match item {
            ClassSetItem::Unicode(class) => self.count_table(&class.span, class.is_negated()),
            ClassSetItem::Perl(class) => self.count_table(&class.span, class.negated),
            ClassSetItem::Range(range) => self.count_characters((range.start.c..=range.end.c).count()),
            ClassSetItem::Ascii(class) if class.negated => self.count_characters(ALL_CHARACTERS),
            ClassSetItem::Bracketed(_) => self.count_characters(ALL_CHARACTERS),
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_binary_op_pre(&mut self, _: &ClassSetBinaryOp) -> Result<(), Infallible> {
        self.count_characters(ALL_CHARACTERS);
        Ok(())
    }
}
