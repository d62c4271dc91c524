//! Where a plugin lies in a registry, and who may have signed it.

use std::fmt;
use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::text::clip;

pub const SCHEME: &str = "oci://";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    /// With its port, if it has one.
    pub registry: String,
    pub repository: String,
    pub tag: Option<String>,
    /// Of the manifest, in hex. It wins over the tag.
    pub digest: Option<String>,
}

pub fn is_digest(hex: &str) -> bool {
    hex.len() == 64 && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

impl Reference {
    pub fn is_meant(text: &str) -> bool {
        text.trim().get(..SCHEME.len()).is_some_and(|start| start.eq_ignore_ascii_case(SCHEME))
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.split('/').nth(2).is_some_and(|registry| registry.contains('@')) && text.matches('/').count() > 2 {
            // It is not quoted, since it holds a password.
            return Err("a reference has no user or password: remove what comes before the registry".into());
        }
        Self::split(text).map_err(|fix| format!("{:?} is not a plugin's reference: {fix}", clip(text, 200)))
    }

    fn split(text: &str) -> Result<Self, &'static str> {
        const FORM: &str = "write oci://REGISTRY/NAME:TAG, or oci://REGISTRY/NAME@sha256:DIGEST";
        let only = |text: &str, signs: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c));
        let rest = Some(text).filter(|text| Self::is_meant(text) && text.len() <= 512).ok_or(FORM)?;
        let (registry, rest) = rest[SCHEME.len()..].split_once('/').ok_or(FORM)?;
        let (rest, digest) = rest.split_once('@').map_or((rest, None), |(rest, digest)| (rest, Some(digest)));
        let (repository, tag) = rest.split_once(':').map_or((rest, None), |(name, tag)| (name, Some(tag)));
        if registry.is_empty() || !only(registry, ".-:[]") || (tag.is_none() && digest.is_none()) {
            return Err(FORM);
        }
        let is_part = |part: &str| part.starts_with(|c: char| c.is_ascii_alphanumeric()) && only(part, "._-");
        if !repository.split('/').all(is_part) || repository.contains(|c: char| c.is_ascii_uppercase()) {
            return Err("a name has lower-case letters, digits and `._-`, in parts with `/` between them");
        }
        if tag.is_some_and(|tag| !(1..=128).contains(&tag.len()) || tag.starts_with(['.', '-']) || !only(tag, "._-")) {
            return Err("a tag has up to 128 letters, digits and `._-`");
        }
        let hex =
            |digest: &str| digest.to_lowercase().strip_prefix("sha256:").filter(|hex| is_digest(hex)).map(String::from);
        let digest = digest.map(|digest| hex(digest).ok_or("a digest is `sha256:` and 64 hex digits")).transpose()?;
        Ok(Self {
            registry: registry.to_lowercase(),
            repository: repository.into(),
            tag: tag.map(String::from),
            digest,
        })
    }

    /// The last part of its repository.
    pub fn name(&self) -> &str {
        self.repository.rsplit('/').next().unwrap_or_default()
    }

    pub fn is_on_loopback(&self) -> bool {
        let has_port = |(_, port): &(&str, &str)| port.parse::<u16>().is_ok();
        let host = self.registry.rsplit_once(':').filter(has_port).map_or(&*self.registry, |(host, _)| host);
        host == "localhost"
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{SCHEME}{}/{}", self.registry, self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(out, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(out, "@sha256:{digest}"))
    }
}

/// An ECDSA key on P-256, as cosign makes one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublicKey {
    /// Uncompressed.
    pub point: Vec<u8>,
}

impl PublicKey {
    const BEGIN: &str = "-----BEGIN PUBLIC KEY-----";
    const END: &str = "-----END PUBLIC KEY-----";
    /// The DER before the point, which names the algorithm and the curve.
    const HEADER: &[u8] =
        b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";

    /// Every key in the text, however YAML has folded its lines. No error quotes it, since it may be a private key.
    pub fn parse_all(pem: &str) -> Result<Vec<Self>, &'static str> {
        if pem.contains("PRIVATE KEY") {
            return Err("this is a private key: keep it secret, and give the text of cosign.pub");
        }
        let parse = |rest: &str| {
            let body: String = rest.split_once(Self::END).unwrap_or_default().0.split_whitespace().collect();
            let der = BASE64_STANDARD.decode(body).unwrap_or_default();
            let point = der.strip_prefix(Self::HEADER).filter(|point| point.len() == 65);
            point.map(|point| Self { point: point.into() }).ok_or(
                "the key is cut short, or is not ECDSA on P-256: use one that `cosign generate-key-pair` has made",
            )
        };
        let keys: Vec<Self> = pem.split(Self::BEGIN).skip(1).map(parse).collect::<Result<_, _>>()?;
        if keys.is_empty() {
            Err("expected the text of cosign.pub, from its BEGIN line to its END line")
        } else {
            Ok(keys)
        }
    }

    pub fn pem(&self) -> String {
        let body = BASE64_STANDARD.encode([Self::HEADER, &self.point].concat());
        let (first, second) = body.split_at(64);
        format!("{}\n{first}\n{second}\n{}\n", Self::BEGIN, Self::END)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_reads_back_and_a_bad_one_is_told_its_fix() {
        let digest = "ab".repeat(32);
        for (text, is_on_loopback) in [
            ("oci://registry.example.com/a/b-c:1.0".to_string(), false),
            (format!("oci://[::1]:5000/a@sha256:{digest}"), true),
            (format!("oci://localhost/a:v_1@sha256:{digest}"), true),
            ("oci://127.0.0.1.example.com:80/a:1".into(), false),
        ] {
            let reference = Reference::parse(&format!(" {text}\n")).unwrap();
            assert_eq!((reference.to_string(), reference.is_on_loopback()), (text, is_on_loopback));
        }
        for (text, fix) in [
            ("oci://r/a", "NAME:TAG"),
            ("oci://a:1", "NAME:TAG"),
            ("r/a:1", "NAME:TAG"),
            ("oci://r/../a:1", "lower-case"),
            ("oci://r/A:1", "lower-case"),
            ("oci://r/a:1?x", "a tag has"),
            ("oci://r/a@sha256:ab", "64 hex digits"),
            ("oci://me:hunter2@r/a:1", "no user or password"),
        ] {
            let problem = Reference::parse(text).unwrap_err();
            assert!(problem.contains(fix) && !problem.contains("hunter2"), "{problem}");
        }
    }

    #[test]
    fn a_key_reads_the_same_however_it_was_pasted() {
        let pem = include_str!("../../../../tests/fixtures/artifact-v1/cosign.pub");
        let keys = PublicKey::parse_all(pem).unwrap();
        assert_eq!(keys[0].pem(), pem);
        for pasted in [pem.replace('\n', " "), format!("\u{feff}{}", pem.replace('\n', "\r\n  "))] {
            assert_eq!(PublicKey::parse_all(&pasted).as_ref(), Ok(&keys));
        }
        assert_eq!(PublicKey::parse_all(&pem.repeat(2)).unwrap().len(), 2);
        for bad in [&pem[..100], "cosign.pub", &pem.replace("PUBLIC", "PRIVATE"), &pem.replace("MFkw", "MFkx")] {
            assert!(PublicKey::parse_all(bad).is_err(), "{bad}");
        }
    }
}
