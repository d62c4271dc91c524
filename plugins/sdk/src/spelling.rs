//! Finds placeholders that are spelled as other programs spell them, and would end up in a directory's name.

/// What opens and closes one. A bare `$` runs to the end of its word.
const BRACKETS: [(&str, &str); 5] = [("${{", "}}"), ("${", "}"), ("$(", ")"), ("{{", "}}"), ("{", "}")];

/// Refuses a template with such a placeholder, and respells it where each can be told to mean one of `names`.
pub fn check(template: &str, names: &[&str]) -> Result<(), String> {
    let (mut respelled, mut rest, mut first_mistake) = (String::new(), template, None);
    while let Some(next) = rest.chars().next() {
        let Some((written, inside)) = placeholder_at(rest, names) else {
            respelled.push(next);
            rest = &rest[next.len_utf8()..];
            continue;
        };
        let Some(name) = meaning(inside, names) else {
            let known: Vec<String> = names.iter().map(|name| format!("${{{name}}}")).collect();
            return Err(format!("{written} is not a placeholder: use {}", known.join(", ")));
        };
        if written != format!("${{{inside}}}") || inside.trim() != name {
            first_mistake.get_or_insert(written);
        }
        respelled += &format!("${{{name}}}");
        rest = &rest[written.len()..];
    }
    match first_mistake {
        Some(written) => Err(format!("{written} is not a placeholder: write {respelled}")),
        None => Ok(()),
    }
}

/// The placeholder that `text` starts with, and the name in it.
fn placeholder_at<'a>(text: &'a str, names: &[&str]) -> Option<(&'a str, &'a str)> {
    let bracketed = BRACKETS.iter().find_map(|(open, close)| {
        let (inside, _) = text.strip_prefix(open)?.split_once(close)?;
        Some((&text[..open.len() + inside.len() + close.len()], inside))
    });
    // Folders do have names such as `{GUID}`. `{volume}` is how a grant spells ours.
    let is_plain = |(written, inside): &(&str, &str)| {
        !written.starts_with("${")
            && !written.starts_with("{{")
            && *inside != "volume"
            && meaning(inside, names).is_none()
    };
    // A `$` before any other word may be meant as it is too.
    bracketed.filter(|found| !is_plain(found)).or_else(|| {
        let word = text.strip_prefix('$')?.split(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c)).next()?;
        meaning(word, names).map(|_| (&text[..=word.len()], word))
    })
}

fn meaning<'a>(written: &str, names: &[&'a str]) -> Option<&'a str> {
    let letters = |text: &str| {
        let letters = text.to_ascii_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        letters.replace("objectmeta", "").replace("metadata", "")
    };
    names.iter().copied().find(|name| letters(name) == letters(written))
}

#[cfg(test)]
mod tests {
    use super::check;

    const NAMES: [&str; 3] = ["pv.name", "pvc.namespace", "pvc.name"];

    #[test]
    fn another_programs_spelling_is_answered_with_ours() {
        for template in [
            "{{ .PVC.Namespace }}/é-{{ .PVC.Name }}",
            "{{.PVC.ObjectMeta.Namespace}}/é-${pvc.name}",
            "${.PVC.namespace}/é-${.PVC.name}",
            "${pvc.metadata.namespace}/é-${pvc.metadata.name}",
            "${{ pvc.namespace }}/é-${PVC.Name}",
            "{pvc.namespace}/é-$(PVC_NAME)",
            "$PVC_NAMESPACE/é-$pvc.name",
        ] {
            let problem = check(template, &NAMES).unwrap_err();
            assert!(problem.ends_with("is not a placeholder: write ${pvc.namespace}/é-${pvc.name}"), "{problem}");
        }
        assert_eq!(check("{{ .PVName }}", &NAMES).unwrap_err(), "{{ .PVName }} is not a placeholder: write ${pv.name}");
    }

    #[test]
    fn one_that_we_have_nothing_for_is_answered_with_what_there_is() {
        for written in ["${.PVC.annotations.nfs.io/storage-path}", "{{ .PVC.Labels.team }}", "{volume}", "${}"] {
            let expected =
                format!("{written} is not a placeholder: use ${{pv.name}}, ${{pvc.namespace}}, ${{pvc.name}}");
            assert_eq!(check(&format!("a/{written}/b"), &NAMES), Err(expected));
        }
    }

    #[test]
    fn our_spelling_and_plain_text_pass() {
        for template in [
            "${pvc.namespace}/${ pvc.name }-${pv.name}",
            "share$",
            "$RECYCLE.BIN",
            "a (b)",
            "{4D36E967}",
            "a$(b)",
            "a}{",
            "",
        ] {
            assert_eq!(check(template, &NAMES), Ok(()), "{template}");
        }
    }
}
