//! The `error` member of a reply, in each of the shapes that TrueNAS gives it.

use serde_json::{Value, json};

use super::Reply;

/// A name and its number on Linux.
pub type Errno = (&'static str, u32);

pub const ENOENT: Errno = ("ENOENT", 2);
pub const EFAULT: Errno = ("EFAULT", 14);
pub const EEXIST: Errno = ("EEXIST", 17);
pub const EINVAL: Errno = ("EINVAL", 22);
pub const ENOTEMPTY: Errno = ("ENOTEMPTY", 39);
pub const ENOTSUP: Errno = ("ENOTSUP", 95);
pub const ENOTAUTHENTICATED: Errno = ("ENOTAUTHENTICATED", 207);

fn with_data(code: i32, message: &str, errno: Errno, reason: &str, class: &str, extra: Value) -> Value {
    let trace = json!({"class": class, "formatted": format!("{class}: {reason}"), "repr": format!("{class}()")});
    let data = json!({"error": errno.1, "errname": errno.0, "reason": reason, "trace": trace, "extra": extra});
    json!({"code": code, "message": message, "data": data})
}

pub fn no_method() -> Value {
    json!({"code": -32601, "message": "Method does not exist"})
}

pub fn failed(errno: Errno, why: &str) -> Value {
    with_data(-32001, "Method call error", errno, &format!("[{}] {why}", errno.0), "CallError", Value::Null)
}

/// An exception that the method did not mean to raise.
pub fn uncaught(class: &str, reason: &str) -> Value {
    with_data(-32001, "Method call error", EINVAL, reason, class, Value::Null)
}

pub fn unsupported(what: &str) -> Value {
    failed(ENOTSUP, &format!("the test server does not support {what}"))
}

/// Its `errname` is always `EINVAL`: the field's own number shows only in `reason` and `extra`.
pub fn invalid(errno: Errno, field: &str, why: &str) -> Value {
    let reason = format!("[{}] {field}: {why}\n", errno.0);
    with_data(-32602, "Invalid params", EINVAL, &reason, "ValidationErrors", json!([[field, why, errno.1]]))
}

/// To TrueNAS an unknown ID is an invalid parameter, so this too has the `errname` `EINVAL`.
pub fn not_found(what: &str) -> Value {
    let why = format!("{what} does not exist");
    let extra = json!([[null, why, ENOENT.1]]);
    with_data(-32602, "Invalid params", EINVAL, &format!("[ENOENT] None: {why}"), "InstanceNotFound", extra)
}

pub fn require(holds: bool, field: &str, why: &str) -> Reply<()> {
    if holds { Ok(()) } else { Err(invalid(EINVAL, field, why)) }
}
