//! The program reaches the cluster wherever kubectl does, and else says why not.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use wharfinger_tests::{built, run};

use crate::roots::sh;
use crate::world::*;

const PROXY_VARIABLES: [&str; 6] = ["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy", "ALL_PROXY", "all_proxy"];

/// Leads to the API server, whatever name it is asked for.
struct Tunnel {
    address: String,
    /// The head of each request.
    asked: Arc<Mutex<Vec<String>>>,
}

impl Tunnel {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let tunnel = Self { address: listener.local_addr().unwrap().to_string(), asked: Arc::default() };
        let asked = tunnel.asked.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let asked = asked.clone();
                std::thread::spawn(move || relay(client, &asked));
            }
        });
        tunnel
    }

    fn take_asked(&self) -> String {
        std::mem::take(&mut *self.asked.lock().unwrap()).concat()
    }
}

fn relay(mut client: TcpStream, asked: &Mutex<Vec<String>>) -> io::Result<()> {
    let mut first = [0];
    client.peek(&mut first)?;
    let head = if first == [5] { accept_socks(&mut client)? } else { accept_connect(&mut client)? };
    asked.lock().unwrap().push(head);
    let server = TcpStream::connect(("127.0.0.1", PLANE.port))?;
    std::thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &server, &mut &client));
        let _ = io::copy(&mut &client, &mut &server);
        server.shutdown(Shutdown::Both)
    })
}

fn accept_connect(client: &mut TcpStream) -> io::Result<String> {
    let head = BufReader::new(&*client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    Ok(head)
}

/// For a request by name, with no password.
fn accept_socks(client: &mut TcpStream) -> io::Result<String> {
    let read = |mut client: &TcpStream, count: u8| {
        let mut bytes = vec![0; count.into()];
        client.read_exact(&mut bytes).map(|()| bytes)
    };
    let methods = read(client, 2)?[1];
    read(client, methods)?;
    client.write_all(&[5, 0])?;
    let length = read(client, 5)?[4];
    let name = read(client, length)?;
    read(client, 2)?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    Ok(format!("SOCKS {}", String::from_utf8_lossy(&name)))
}

/// The admin's, with changes to its cluster and its user.
fn kubeconfig(world: &World, cluster: Value, user: Value) -> PathBuf {
    let mut config: Value = serde_json::from_slice(&fs::read(PLANE.admin_kubeconfig()).unwrap()).unwrap();
    config["clusters"][0]["cluster"] = merged(config["clusters"][0]["cluster"].take(), cluster);
    config["users"][0]["user"] = merged(config["users"][0]["user"].take(), user);
    let file = world.folder.join("kubeconfig");
    fs::write(&file, config.to_string()).unwrap();
    file
}

fn list_with(program: PathBuf, arguments: &[&str], variables: &[(&str, &str)]) -> Result<String, String> {
    let mut command = Command::new(program);
    for name in PROXY_VARIABLES {
        command.env_remove(name);
    }
    command.args(arguments).env("KUBECACHEDIR", PLANE.file("cache")).envs(variables.iter().copied());
    run(&mut command).map_err(|error| error.to_string().split_once(":\n").unwrap().1.into())
}

/// The error holds its output alone.
fn wharfinger(variables: &[(&str, &str)]) -> Result<String, String> {
    list_with(built("wharfinger"), &["classes", "-l", "none=such"], variables)
}

fn kubectl(variables: &[(&str, &str)]) -> Result<String, String> {
    list_with("kubectl".into(), &["get", "--raw=/version"], variables)
}

#[test]
fn a_proxy_is_used_exactly_where_kubectl_uses_it() {
    let (world, tunnel) = (World::new("local"), Tunnel::start());
    let address = &tunnel.address;
    let (http, socks) = (format!("http://{address}"), format!("socks5://{address}"));
    let with_password = format!("http://user:pass@{address}");
    // Only the tunnel knows that name.
    let remote = json!({ "server": "https://cluster.invalid:6443", "tls-server-name": "kubernetes" });
    let cases = [
        (&remote, vec![("HTTPS_PROXY", &*http)], "CONNECT cluster.invalid:6443"),
        (&remote, vec![("https_proxy", address)], "CONNECT cluster.invalid:6443"),
        (&remote, vec![("HTTPS_PROXY", &with_password)], "Basic dXNlcjpwYXNz"),
        (&remote, vec![("HTTPS_PROXY", &socks)], "SOCKS cluster.invalid"),
        (&remote, vec![("HTTPS_PROXY", &http), ("NO_PROXY", ",other.invalid,")], "CONNECT cluster.invalid:6443"),
        (&json!({}), vec![("HTTPS_PROXY", &http)], ""),
        (&json!({ "proxy-url": http }), vec![("NO_PROXY", "127.0.0.1")], "CONNECT 127.0.0.1"),
    ];
    for (cluster, mut variables, expected) in cases {
        let file = kubeconfig(&world, cluster.clone(), json!({}));
        variables.push(("KUBECONFIG", file.to_str().unwrap()));
        for program in [kubectl, wharfinger] {
            program(&variables).unwrap_or_else(|error| panic!("{variables:?}: {error}"));
            let asked = tunnel.take_asked();
            assert!(asked.contains(expected) && asked.is_empty() == expected.is_empty(), "{variables:?}: {asked}");
        }
    }
}

#[test]
fn a_proxy_of_an_unknown_kind_is_refused_without_its_password() {
    let world = World::new("local");
    let file = kubeconfig(&world, json!({ "proxy-url": "socks4://user:hunter2@127.0.0.1:1" }), json!({}));
    let error = wharfinger(&[("KUBECONFIG", file.to_str().unwrap())]).unwrap_err();
    assert!(error.contains("must speak http, https or socks5") && !error.contains("hunter2"), "{error}");
}

#[test]
fn kubeconfig_may_list_a_missing_file_and_one_with_no_current_context() {
    let world = World::new("local");
    let [missing, blank, broken] = ["missing", "blank", "broken"].map(|name| world.folder.join(name));
    fs::write(&blank, "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\nclusters: null\n").unwrap();
    fs::write(&broken, "clusters: [").unwrap();
    let before_admins = |file: &PathBuf| format!("{}:{}", file.display(), PLANE.admin_kubeconfig().display());
    for program in [kubectl, wharfinger] {
        for file in [&missing, &blank] {
            program(&[("KUBECONFIG", &before_admins(file))]).unwrap();
        }
        assert_fails(program(&[("KUBECONFIG", &before_admins(&broken))]), broken.to_str().unwrap());
    }
}

#[test]
fn a_certificate_that_tls_refuses_gets_its_true_cause_and_the_fix() {
    let world = World::new("local");
    let new = "openssl req -new -newkey rsa:2048 -nodes -subj /CN=someone";
    sh(&world.folder, &format!("{new} -x509v1 -config /dev/null -keyout old.key -out old.crt"));
    sh(&world.folder, &format!("{new} -x509 -keyout new.key -out new.crt"));
    let pair = |certificate: &str, key: &str| json!({ "client-certificate": certificate, "client-key": key });
    let list = |cluster, user| wharfinger(&[("KUBECONFIG", kubeconfig(&world, cluster, user).to_str().unwrap())]);
    let cases = [
        (json!({}), pair("old.crt", "old.key"), "X.509 version 1", "issued again as version 3"),
        (json!({}), pair("new.crt", "old.key"), "the key is another certificate's", "client-key"),
        (json!({ "certificate-authority": "new.crt" }), json!({}), "no authority", "certificate-authority"),
        (json!({ "tls-server-name": "other.invalid" }), json!({}), "lacks the name", "tls-server-name"),
    ];
    for (cluster, user, cause, fix) in cases {
        let error = list(cluster, user).unwrap_err();
        assert!(error.contains(cause) && error.contains(fix) && !error.contains("private key"), "{error}");
    }
    list(json!({}), pair("new.crt", "new.key")).unwrap();
}
