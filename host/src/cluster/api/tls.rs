//! Puts the TLS library's refusals into words that name the fix.

const NEW_CERTIFICATE: &str = "have it issued again as version 3, which any extension makes it. With openssl, add \
                               `-extfile` and a file that sets extendedKeyUsage";

/// By a part of the library's own message: what it means, and the fix.
const REFUSALS: [(&str, &str, &str); 6] = [
    ("UnsupportedCertVersion", "the certificate is of X.509 version 1, which TLS here refuses", NEW_CERTIFICATE),
    ("KeyMismatch", "the key is another certificate's", "give the kubeconfig a client-key that matches"),
    ("UnknownIssuer", UNTRUSTED, RIGHT_AUTHORITY),
    ("BadSignature", UNTRUSTED, RIGHT_AUTHORITY),
    (
        "not valid for name",
        "the API server's certificate lacks the name by which it is reached",
        "correct the kubeconfig's server, or set its tls-server-name",
    ),
    (
        "CaUsedAsEndEntity",
        "the API server presents the certificate of an authority, which TLS here refuses",
        "give it one with CA:FALSE",
    ),
];
const UNTRUSTED: &str = "no authority in the kubeconfig has signed the API server's certificate";
const RIGHT_AUTHORITY: &str = "correct its certificate-authority";

/// Any other cause stays as it is.
pub fn explain(cause: &str) -> String {
    match REFUSALS.iter().find(|(words, ..)| cause.contains(words)) {
        Some((_, meaning, fix)) => format!("{meaning} ({cause}): {fix}"),
        None => cause.into(),
    }
}
