//! A user and a password for a registry, from a Docker config. Nothing here has `Debug`, so that it cannot reach a log.

use docker_credential::{CredentialRetrievalError, DockerCredential};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wharfinger_storage::model::error::{Kind, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    pub user: String,
    pub password: String,
}

impl Login {
    /// As a pull Secret holds it. `place` says where it came from.
    pub fn in_config(config: &str, registry: &str, place: &str) -> Result<Self> {
        let unusable = |cause: &str| {
            Kind::Retry.error(format!("{place} {cause}: make it as `kubectl create secret docker-registry` does"))
        };
        let config: Value = serde_json::from_str(config).map_err(|_| unusable("is not JSON"))?;
        // The rest of a config can name programs to run.
        let auths = json!({ "auths": config["auths"] }).to_string();
        match docker_credential::get_credential_from_reader(auths.as_bytes(), registry) {
            Ok(DockerCredential::UsernamePassword(user, password)) => Ok(Self { user, password }),
            _ => Err(unusable(&format!("has no user and password for {registry}"))),
        }
    }

    /// What `docker login` or `oras login` has kept for this user, if anything.
    pub fn of_user(registry: &str) -> Result<Option<Self>> {
        use CredentialRetrievalError::{ConfigNotFound, ConfigReadError, HelperFailure, NoCredentialConfigured};
        let unusable = |cause| Kind::Invalid.error(format!("{cause}: log in to {registry} again, with a password"));
        match docker_credential::get_credential(registry) {
            Ok(DockerCredential::UsernamePassword(user, password)) => Ok(Some(Self { user, password })),
            Ok(DockerCredential::IdentityToken(_)) => Err(unusable("an identity token cannot be used")),
            // A config that is not there cannot be read, and a helper that has nothing for the registry fails.
            Err(ConfigNotFound | ConfigReadError | NoCredentialConfigured | HelperFailure { .. }) => Ok(None),
            Err(_) => Err(unusable("its entry in your Docker config is malformed")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pull_secret_gives_only_its_own_registrys_password_and_runs_no_helper() {
        let config = r#"{ "credHelpers": { "r.example": "absent" }, "auths": { "https://r.example/v1/": { "auth": "bWU6aHVudGVyMg==" } } }"#;
        let login = Login::in_config(config, "r.example", "Secret a").ok().unwrap();
        assert_eq!([login.user, login.password], ["me", "hunter2"]);
        let problem = Login::in_config(config, "other.example", "Secret a").err().unwrap().message;
        assert!(problem.starts_with("Secret a has no user and password for other.example"), "{problem}");
    }
}
