use proptest::prelude::*;

use super::*;

const CLEAN: &str = "\
plugins: /plugins
backends:
  nas:
    scope: cluster
    nodes: [a, b]
    defaults: { mode: \"0770\" }
    limits: { timeout: 5s, memory: 32Mi }
    grants:
      dirs: { root: /mnt/nas, shares: true }
      nfs: { server: nas.example.com, path: /export }
";

fn parse(text: impl AsRef<[u8]>) -> Result<Config, String> {
    let file = Path::new("/etc/w.yaml");
    Config::parse(text.as_ref(), file).map_err(|problem| problem.in_file(file))
}

/// All of a config but its line numbers.
fn meaning(text: impl AsRef<[u8]>) -> String {
    let config = format!("{:#?}", parse(text).unwrap());
    config.lines().filter(|line| !line.trim().starts_with("line:")).collect()
}

#[test]
fn a_clean_config_is_read_with_its_defaults() {
    let config = parse(CLEAN).unwrap();
    let nas = &config.backends[0];
    assert_eq!(nas.plugin(), Path::new("/plugins/nas.wasm"));
    assert_eq!(nas.provisioner, "nas.wharfinger.dev");
    assert_eq!(nas.defaults()["mode"], "0770");
    assert_eq!(nas.limits, Limits { timeout: Duration::from_secs(5), memory: 32 << 20, ..Default::default() });
    assert_eq!(*parse("plugins: p\nbackends:").unwrap().plugins, [Path::new("/etc/p")]);
    assert_eq!(*parse("plugins: [p, /q]\nbackends:").unwrap().plugins, ["/etc/p", "/q"].map(Path::new));
}

#[test]
fn a_config_as_people_save_it_reads_like_a_clean_one() {
    let anchored = CLEAN.replace("{ timeout: 5s, memory: 32Mi }", "{ <<: *limits, timeout: 5s }");
    let forms = [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("# settings\n---\n{CLEAN}---\n"),
        format!("x-limits: &limits {{ timeout: 1s, memory: 32Mi }}\n{anchored}"),
        CLEAN.replace("\"0770\"", "0770"),
        CLEAN.replace("cluster", "Cluster").replace("true", "Yes"),
        CLEAN.replace("[a, b]", "a , b"),
        CLEAN.replace("/mnt/nas", "/mnt//nas/"),
        CLEAN.replace(": ", ":\u{a0}"),
    ];
    for form in forms {
        assert_eq!(meaning(&form), meaning(CLEAN), "{form}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(meaning(utf16), meaning(CLEAN));
}

#[test]
fn an_error_names_file_line_key_and_fix() {
    let cases = [
        (
            "shares:",
            "share:",
            "w.yaml:9: backends.nas.grants.dirs.share: unknown key \"share\": did you mean \"shares\"?",
        ),
        ("root: /mnt/nas, ", "", "w.yaml:9: backends.nas.grants.dirs: `root` is missing"),
        ("/mnt/nas", "mnt/nas", "w.yaml:9: backends.nas.grants.dirs.root: \"mnt/nas\" is not an absolute path"),
        ("5s", "5", "w.yaml:7: backends.nas.limits.timeout: expected a time with its unit"),
        ("32Mi", "32MB", "w.yaml:7: backends.nas.limits.memory: \"32MB\" is not a size"),
        ("cluster", "clster", "w.yaml:4: backends.nas.scope: unknown value \"clster\": did you mean \"cluster\"?"),
        ("[a, b]", "[]", "w.yaml:5: backends.nas.nodes: the list is empty"),
        ("nodes: [a, b]", "scope: node", "w.yaml:5: the key \"scope\" is given twice"),
        ("    scope", "\tscope", "w.yaml:4: not YAML"),
        ("nas.example.com", "\"nas:/x\"", "w.yaml:10: backends.nas.grants.nfs.server: \"nas:/x\" is not a host name"),
        ("/plugins", "/mnt/nas/p", "w.yaml:3: backends.nas: the plugin folder lies in its root"),
        (
            "/export }\n",
            "/export }\n  b: { provisioner: nas.wharfinger.dev }",
            "w.yaml:11: backends.b: backend nas serves",
        ),
        ("/export }\n", "/export }\n  b: { grants: { dirs: { root: /mnt } } }", "w.yaml:11: backends.b: its root and"),
        ("/export }\n", "/export }\n---\nbackends: {}", "w.yaml:12: a second document"),
    ];
    for (from, to, expected) in cases {
        let error = parse(CLEAN.replace(from, to)).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn grants_for_real_disks_are_checked() {
    let grants = |text: &str| {
        parse(format!("backends:\n  b:\n    grants: {{ {text} }}")).map(|mut config| config.backends.remove(0).grants)
    };
    let lvm = "lvm: { volumeGroups: vg }";
    let read = grants(&format!(
        "{lvm}, filesystem:, iscsi: {{ portal: 'fd00::1' }}, nfs: {{ clients: '10.0.0.7, FD00::/64' }}"
    ))
    .unwrap();
    assert_eq!(read.iscsi.unwrap().portal.unwrap().to_string(), "[fd00::1]:3260");
    assert!(matches!(read.nfs, Some(grants::NfsGrant::Kernel(nfs)) if nfs.clients == ["10.0.0.7/32", "fd00::/64"]));
    let cases = [
        (format!("{lvm}, nfs: {{}}"), "`clients` is missing"),
        (format!("{lvm}, nfs: {{ server: 10.0.0.1 }}"), "`clients` is missing"),
        (format!("{lvm}, nfs: {{ clients: [] }}"), "the list is empty"),
        (format!("{lvm}, nfs: {{ clients: ['*'] }}"), "is not an IP address or a network"),
        (format!("{lvm}, nfs: {{ clients: ['10.0.0.0/8(rw)'] }}"), "is not an IP address or a network"),
        (format!("{lvm}, nfs: {{ server: nas, path: /x }}"), "add a `dirs` grant"),
        (format!("{lvm}, dirs: {{ root: /x }}"), "one backend has one kind of storage"),
        (format!("{lvm}, iscsi: {{ initiators: [node1] }}"), "is not an initiator name"),
        ("lvm: { volumeGroups: [--all] }".into(), "is not a volume group"),
        ("lvm: { volumeGroups: vg, overcommit: 0.5 }".into(), "a ratio from 1"),
        ("dirs: { root: '/a b', quota: xfs }".into(), "only letters, digits"),
        ("iscsi: {}".into(), "add an `lvm` grant"),
    ];
    for (text, expected) in cases {
        let error = grants(&text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn yaml_bombs_are_refused() {
    let chain: String = (1..5000).map(|n| format!("x-{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    assert!(parse(format!("x-0: &a0 x\n{chain}backends:")).unwrap_err().contains("nested more than"));
    let keys: String = (0..1000).map(|n| format!("k{n}: 1, ")).collect();
    let merges = "{ <<: *a }, ".repeat(1000);
    assert!(parse(format!("x-a: &a {{ {keys} }}\nx-b: [{merges}]\nbackends:")).unwrap_err().contains("merges more"));
    assert!(parse("[".repeat(100_000)).is_err());
}

/// 64 backends, which all have the keys of `entry`.
fn many_backends(entry: &str) -> String {
    let others: String = (1..64).map(|n| format!("  b{n}: *b\n")).collect();
    format!("backends:\n  b0: &b {{ {entry} }}\n{others}")
}

fn commands_with(run: &str) -> String {
    format!(
        "grants: {{ commands: {{ directory: '/p/{{volume}}', store: [id],
            probe: {{ argv: [stat, '{{path}}'], absent: none }}, run: {{ {run} }} }} }}"
    )
}

#[test]
fn a_small_config_that_would_grow_large_is_refused() {
    let anchor = |value: &str| format!("x-a: &a {value}\n");
    let aliases = |count: usize| vec!["*a"; count].join(",");
    let argv = format!("look: {{ effect: read, argv: [ls, {}] }}", aliases(30));
    let pattern = |name: usize, pattern: &str| {
        format!("t{name}: {{ effect: read, argv: [ls, '{{v}}'], values: {{ v: {{ pattern: '{pattern}' }} }} }}, ")
    };
    let patterns: String = (0..200).map(|n| pattern(n, &format!("a{n}"))).collect();
    let one_backend = |entry: &str| format!("backends: {{ b: {{ {entry} }} }}");
    let cases = [
        (
            format!("{}plugins: [{}]\n{}", anchor(&"p".repeat(4000)), aliases(4000), many_backends("")),
            "w.yaml:2: with its aliases written out, the config is larger than 4Mi",
        ),
        (
            anchor(&"n".repeat(200)) + &many_backends(&format!("nodes: [{}]", aliases(400))),
            "w.yaml:3: with its aliases",
        ),
        (many_backends(&format!("nodes: '{}'", "n,".repeat(4000))), "with its aliases"),
        (anchor(&"w".repeat(4000)) + &many_backends(&commands_with(&argv)), "with its aliases"),
        (format!("plugins: [{}]\n{}", "p,".repeat(4000), many_backends("")), "more than 64 folders"),
        (format!("plugins: {}\n{}", "p".repeat(100_000), many_backends("")), "w.yaml:1: plugins: "),
        (anchor(&"k".repeat(4000)) + &format!("x-b: [{}]\nbackends:", "{ *a : 1 },".repeat(100)), "key is longer"),
        (one_backend(&commands_with(&patterns)), "more than 128 different patterns"),
        (one_backend(&commands_with(&pattern(0, &"a".repeat(2000)))), "pattern: is longer than 1024 bytes"),
    ];
    let outcomes = cases.map(|(text, words)| (parse(text).err().unwrap_or_default(), words));
    let wrong: Vec<_> = outcomes.iter().filter(|(error, words)| !error.contains(words)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn patterns_that_are_slow_to_compile_are_refused_and_plausible_ones_are_not() {
    let with = |count: usize, pattern: &str| {
        let template = |n| {
            format!("t{n}: {{ effect: read, argv: [ls, '{{v}}'], values: {{ v: {{ pattern: '{pattern}{n}' }} }} }}, ")
        };
        let templates: String = (0..count).map(template).collect();
        parse(format!("backends: {{ b: {{ {} }} }}", commands_with(&templates))).map(drop)
    };
    let slow = [r"\p{Any}", r"\P{Any}", r"[a\S]", r"[\x00-\x{10FFFF}]", "[a[^b]]", "[a[:^digit:]]"];
    for class in slow {
        let refusal = with(1, &format!("(?i:{})", class.repeat(50))).unwrap_err();
        assert!(refusal.contains("too slow to compile"), "{refusal}");
    }
    assert!(with(100, &format!("(?i)[{}]", r"\p{Han}".repeat(10))).unwrap_err().contains("too slow to compile"));
    assert!(with(100, &format!("[{}]", r"\d".repeat(50))).unwrap_err().contains("too slow to compile"));

    assert_eq!(with(120, r"(?i)[a-z][\w.-]*(,\d+[kmgt]?|[^/]\S)?"), Ok(()));
    assert_eq!(with(20, r"(?i)\p{L}[\p{L}\p{N}а-я]*"), Ok(()));
}

#[test]
fn no_grant_may_overlap_the_cache() {
    let with = |cache: &str, grants: &str| {
        parse(format!("runtime: {{ cache: {cache} }}\nbackends: {{ b: {{ {grants} }} }}")).map(|config| config.runtime)
    };
    let cases = [
        ("/srv/cache", "grants: { dirs: { root: /srv } }"),
        ("/srv", "grants: { dirs: { root: /srv/root } }"),
        ("/p/cache", &commands_with("")),
        ("/var/lib/wharfinger/state", &commands_with("")),
        ("/var/lib/wharfinger/mounts/c", "grants: { lvm: { volumeGroups: vg }, filesystem: {} }"),
        ("/mnt/cache", "grants: { dirs: { root: /srv }, publish: { hostPath: { path: '/mnt/{path}' } } }"),
    ];
    for (cache, grants) in cases {
        assert!(with(cache, grants).unwrap_err().contains("overlaps the cache"), "{grants}");
        assert_eq!(with("/srv-cache", grants).unwrap().cache, Some("/srv-cache".into()));
    }
    let all_granted = parse(
        "plugins: /p\nbackends: { b: { grants: { dirs: { root: /srv }, publish: { hostPath: { path: '/{path}' } } } } }",
    );
    assert_eq!(all_granted.unwrap().runtime.cache, None, "a config that names no cache stays valid");
}

#[test]
fn the_memory_of_all_plugins_holds_the_largest_call() {
    let memory = |runtime: &str, limit: &str| {
        let text = format!("runtime: {{ {runtime} }}\nbackends: {{ b: {{ limits: {{ memory: {limit} }} }} }}");
        parse(text).map(|config| config.runtime.memory)
    };
    assert_eq!(memory("", "64Mi"), Ok(384 << 20));
    assert_eq!(memory("", "1Gi"), Ok(2 << 30));
    assert!(memory("memory: 1Gi", "1Gi").unwrap_err().contains("raise it to 2Gi"));
}

#[test]
fn all_backends_may_share_a_large_grant() {
    let template =
        "{ effect: read, argv: [zfs, list, -H, -o, '{v}', 'tank/{volume}'], values: { v: { pattern: '[a-z]+' } } }";
    let run: String = (0..40).map(|n| format!("template{n}: {template}, ")).collect();
    assert_eq!(parse(many_backends(&commands_with(&run))).unwrap().backends.len(), 64);
}

#[test]
fn backoff_doubles_up_to_its_cap() {
    let waits = [1, 2, 3, 8, u32::MAX].map(|failures| Backoff::default().after(failures).as_millis());
    assert_eq!(waits, [250, 500, 1000, 30_000, 30_000]);
}

proptest! {
    #![proptest_config(crate::model::seeded())]

    #[test]
    fn a_damaged_config_is_read_or_refused_with_a_line(at in 0..CLEAN.len(), cut in 0..20usize, noise in "[ -~\n\té]{0,4}") {
        let text = format!("{}{noise}{}", &CLEAN[..at], &CLEAN[(at + cut).min(CLEAN.len())..]);
        if let Err(problem) = Config::parse(text.as_bytes(), Path::new("w.yaml")) {
            prop_assert!((1..=text.lines().count() + 1).contains(&problem.line), "{problem:?}");
        }
    }
}

#[test]
fn a_publish_or_csi_grant_that_cannot_work_is_refused() {
    let publish = |source: &str| format!("grants: {{ dirs: {{ root: /a }}, publish: {source} }}");
    let cases = [
        (publish("{}"), "expected one PV source"),
        (publish("{ hostpath: {} }"), "did you mean \"hostPath\""),
        (publish("{ nfs: { server: a, path: /same } }"), "use {path} in it"),
        (publish("{ nfs: { server: a, path: {path} } }"), "in quotes"),
        (publish("{ nfs: { server: a, path: '/{path}/{claim}' } }"), "the only placeholders"),
        (publish("{ csi: { driver: a, volumeHandle: '{path}' } }"), "use {volume} in it"),
        (
            publish("{ csi: { driver: a, volumeHandle: '{volume}{path}', nodeStageSecretRef: { name: a } } }"),
            "`namespace` is missing",
        ),
        ("grants: { publish: { hostPath: { path: '/{path}' } } }".into(), "add a `dirs` grant"),
        ("grants: { csi: { socket: /s }, dirs: { root: /a } }".into(), "remove the other grants"),
        ("grants: { csi: { socket: csi.sock } }".into(), "not an absolute path"),
        ("grants: { csi: { socket: /s, volumeNameUIDLength: 4 } }".into(), "from 8 to 32"),
        ("keepData: true, grants: { csi: { socket: 'unix:///s' } }".into(), "use reclaimPolicy Retain"),
    ];
    for (entry, words) in cases {
        let problem =
            Config::parse(format!("backends: {{ b: {{ {entry} }} }}").as_bytes(), Path::new("w.yaml")).unwrap_err();
        assert!(problem.message.contains(words), "{entry}: {problem:?}");
    }
}

#[test]
fn a_command_template_that_is_too_wide_is_refused() {
    const GOOD: &str = "backends: { b: { grants: { commands: { directory: '/p/{volume}', store: [id],
        probe: { argv: [stat, '{path}'], absent: No such }, run: { make: { effect: create, argv: [mk, '{path}', '{m}'],
        values: { m: word } } } } } } }";
    parse(GOOD).unwrap();
    let cases = [
        ("/p/{volume}", "/p", "use {volume} in it"),
        ("store: [id],", "", "`store` is missing"),
        ("[id]", "id -u", "there is no shell"),
        ("[mk, '{path}',", "[mk,", "more than one volume"),
        ("[mk,", "['{m}',", "and no placeholder"),
        ("'{m}']", "{m}]", "in quotes"),
        ("{ m: word }", "{}", "goes under `values`"),
        ("m: word", "m: word, bytes: number", "the host fills this"),
        ("m: word", "m: [-rf]", "does not start with `-`"),
        ("m: word", "m: { pattern: 'a)|(.*' }", "regex parse error"),
        ("effect: create", "effect: make", "use one of read, create, grow, withdraw, destroy"),
        ("grants: {", "grants: { iscsi: {},", "with a `device`"),
    ];
    for (from, to, expected) in cases {
        let error = parse(GOOD.replace(from, to)).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn backends_share_a_provisioner_only_if_no_class_could_go_to_either() {
    let both =
        |a: &str, b: &str| parse(format!("backends:\n  a: {{ provisioner: p, {a} }}\n  b: {{ provisioner: p, {b} }}"));
    let config = both("when: { type: nfs }", "when: { type: nfs, tier: fast }").unwrap();
    assert_eq!(config.backends[0].taker(&[("type".into(), "NFS".into())].into()), Ok("a"));
    let cases = [
        ("when: { type: nfs }", "when: { type: NFS }", "a `when` that tells their classes apart"),
        ("when: { type: nfs }", "when: { tier: fast }", "a `when` that tells their classes apart"),
        ("when: { type: nfs }", "grants: { csi: { socket: /s } }", "give each its own `provisioner`"),
        ("when: { a: b }, grants: { csi: { socket: /s } }", "", "w.yaml:2: backends.a.when: a CSI volume's PV"),
        ("when: [type]", "", "expected a map"),
        ("aliases: { wharfinger.dev/node: old/node }", "", "put the other name on the left"),
        ("aliases: { old: wharfinger.dev/ }", "", "expected a parameter"),
    ];
    for (a, b, expected) in cases {
        let error = both(a, b).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_backend_is_a_driver_only_where_it_can_be_and_every_node_registers_it() {
    let drivers = |top: &str| {
        let config = parse(format!("{top}\nbackends: {{ a: {{ csiDriver: Yes, nodes: [n] }}, b: {{}} }}")).unwrap();
        Vec::from_iter(config.kubelet.drivers(&config.backends))
    };
    assert_eq!(drivers("kubeletRoot: /data/kubelet/"), ["a.wharfinger.dev"]);
    assert_eq!(drivers("remoteDrivers: nas.example.com, a.wharfinger.dev"), ["a.wharfinger.dev", "nas.example.com"]);
    assert!(drivers("kubeletRoot: None").is_empty());
    let cases = [
        ("kubeletRoot: kubelet\nbackends:", "kubeletRoot: \"kubelet\" is not an absolute path"),
        ("remoteDrivers: [a/b]\nbackends:", "a CSI driver's name"),
        ("backends: { a: { csiDriver: true, provisioner: example.com/a } }", "change `provisioner`"),
        ("backends: { a: { csiDriver: true, grants: { csi: { socket: /s } } } }", "another driver mounts"),
        (
            "backends: { a: { csiDriver: true, provisioner: p }, b: { provisioner: p, when: { c: d } } }",
            "set `csiDriver` for both",
        ),
    ];
    for (config, expected) in cases {
        let error = parse(config).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn templates_for_snapshots_are_all_there_and_each_names_one_snapshot() {
    const GOOD: &str = "backends: { b: { grants: { commands: { directory: '/p/{volume}', store: [id],
        probe: { argv: [stat, '{path}'], absent: No such },
        snapshots: { probe: { argv: [stat, '{snapshot}'], absent: No such } },
        run: { take: { effect: snapshot, argv: [cp, '{origin}', '{snapshot}'] },
               back: { effect: restore, argv: [cp, '{snapshot}', '{path}'] },
               drop: { effect: destroysnapshot, argv: [rm, '{snapshot}'] } } } } } }";
    assert!(!parse(GOOD).unwrap().backends[0].grants.templates().unwrap().can_copy());
    let cases = [
        ("snapshots: { probe: { argv: [stat, '{snapshot}'], absent: No such } },", "", "give both the key"),
        ("back: { effect: restore, argv: [cp, '{snapshot}', '{path}'] },", "", "a template for each"),
        ("[stat, '{snapshot}']", "[stat, '{origin}']", "more than one snapshot"),
        ("[rm, '{snapshot}']", "[rm, '{origin}']", "more than one snapshot"),
        ("[rm, '{snapshot}']", "[rm, '{snapshot}', '{path}']", "goes under `values`"),
        ("'{snapshot}', '{path}']", "'{snapshot}', '{origin}']", "more than one volume"),
    ];
    for (from, to, expected) in cases {
        let error = parse(GOOD.replace(from, to)).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_pulled_plugin_must_be_vouched_for_where_a_registry_or_the_network_could_do_harm() {
    let read = |backend: &str| {
        let text = format!("runtime: {{ cache: /nonexistent }}\nbackends: {{ a: {{ {backend} }} }}");
        Config::parse(text.as_bytes(), Path::new("/c.yaml")).map_err(|problem| problem.without_line())
    };
    let (tag, digest) = ("plugin: 'oci://r.example/a:1'", "a".repeat(64));
    let templates = "grants: { commands: { templates: { file: a.yaml } } }";
    for (backend, expected) in [
        (format!("{tag}, {templates}"), "whoever can push to its tag"),
        (format!("{tag}, registry: {{ plainHTTP: true }}"), "anyone on the way"),
        (format!("{tag}, sha256: {digest}, registry: {{ plainHTTP: true, secret: a }}"), "show the password"),
        (format!("{tag}, signedBy: cosign.pub"), "the text of cosign.pub"),
        ("signedBy: x".into(), "starts with oci://"),
        ("plugin: r.example/a:1".into(), "a reference that starts with oci://"),
    ] {
        assert!(read(&backend).unwrap_err().contains(expected), "{backend}");
    }
    let config = read(&format!("plugin: 'oci://r.example/a@sha256:{digest}', {templates}")).unwrap();
    assert!(config.backends[0].unread.as_ref().unwrap().is_of_missing_file());
    assert_eq!(config.backends[0].plugin_file, "a.wasm");
}
