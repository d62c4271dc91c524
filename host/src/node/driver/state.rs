//! What the calls for one driver share.

use std::sync::Arc;

use tokio::sync::watch;

use crate::backend::Plan;
use crate::cluster::context::Context;

pub struct Driver {
    pub name: String,
    pub context: Arc<Context>,
    pub plans: watch::Receiver<Plan>,
    /// What kubelet last said of the registration: `Ok`, or why it refused.
    pub registration: watch::Sender<Option<Result<(), String>>>,
}
