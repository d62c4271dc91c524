//! Which proxy leads to the API server. kube speaks to proxies, but would choose one where kubectl does not.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use wharfinger_storage::model::text::comma_list;

/// Drops the empty entries that `NO_PROXY=$NO_PROXY,more` leaves, which kube refuses. No second thread may run yet.
pub fn tidy_environment() {
    for name in ["NO_PROXY", "no_proxy"] {
        let Ok(list) = std::env::var(name) else { continue };
        // SAFETY: with one thread, nothing else reads the environment.
        #[expect(unsafe_code)]
        unsafe {
            std::env::set_var(name, comma_list(&list).collect::<Vec<_>>().join(","));
        }
    }
}

/// `own` is the kubeconfig's `proxy-url`, which holds whatever the environment says.
pub fn choose(config: &kube::Config, own: Option<&str>) -> Result<Option<Uri>> {
    let from_environment = config.proxy_url.as_ref().filter(|_| is_proxied(&config.cluster_url, &Matcher::from_env()));
    own.map(String::from).or(from_environment.map(Uri::to_string)).map(|url| parse(&url)).transpose()
}

fn is_proxied(server: &Uri, rules: &Matcher) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    !is_loopback && rules.intercept(server).is_some()
}

/// No error quotes the URL, since it may hold a password.
fn parse(url: &str) -> Result<Uri> {
    const FIX: &str = "correct HTTPS_PROXY, or the kubeconfig's proxy-url";
    let url = if url.contains("://") { url.into() } else { format!("http://{url}") };
    let url: Uri = url.parse().with_context(|| format!("the proxy's address is no URL: {FIX}"))?;
    let scheme = url.scheme_str().unwrap_or_default();
    ensure!(
        ["http", "https", "socks5", "socks5h"].contains(&scheme),
        "a proxy must speak http, https or socks5, and not {scheme}: {FIX}"
    );
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_and_all_below_a_listed_domain_are_reached_directly() {
        let rules = Matcher::builder().https("proxy.example:3128").no("corp.example,10.0.0.0/8").build();
        let cases = [
            ("https://api.other.example", true),
            ("https://192.0.2.1:6443", true),
            ("https://api.corp.example:6443", false),
            ("https://10.1.2.3", false),
            ("https://localhost:6443", false),
            ("https://127.0.0.1:6443", false),
            ("https://[::1]:6443", false),
        ];
        for (server, expected) in cases {
            assert_eq!(is_proxied(&server.parse().unwrap(), &rules), expected, "{server}");
        }
    }
}
