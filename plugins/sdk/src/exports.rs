//! Glue between the SDK's traits and the generated exports.

use std::marker::PhantomData;

use crate::{
    Backend, Capacity, Check, Description, Expand, Health, Outcome, Result, Room, Snapshots, Validate, Volume, log,
};

/// Exports a backend, with the optional traits that it implements: `export!(Local: Expand, Validate)`.
#[macro_export]
macro_rules! export {
    (@optional Expand) => {
        $crate::exports::expansion::export_expansion!(WharfingerExports with_types_in $crate::exports::expansion);
    };
    (@optional Validate) => {
        $crate::exports::validation::export_validation!(WharfingerExports with_types_in $crate::exports::validation);
    };
    (@optional Snapshots) => {
        $crate::exports::snapshots::export_snapshots!(WharfingerExports with_types_in $crate::exports::snapshots);
    };
    (@optional Capacity) => {
        $crate::exports::capacity::export_capacity!(WharfingerExports with_types_in $crate::exports::capacity);
    };
    (@optional Health) => {
        $crate::exports::health::export_health!(WharfingerExports with_types_in $crate::exports::health);
    };
    ($plugin:ty $(: $($optional:ident),+)?) => {
        type WharfingerExports = $crate::exports::Exports<$plugin>;
        $crate::exports::backend::export_backend!(WharfingerExports with_types_in $crate::exports::backend);
        $($($crate::export!(@optional $optional);)+)?
    };
}

// A world for each exported interface, so that a plugin exports only what it implements.
macro_rules! bindings {
    ($module:ident, $world:literal, $export:literal) => {
        pub mod $module {
            wit_bindgen::generate!({
                path: "../../wit",
                inline: $world,
                pub_export_macro: true,
                export_macro_name: $export,
                with: {
                    "wharfinger:plugin/types@1.1.0": crate::imports::wharfinger::plugin::types,
                },
                generate_all,
            });
        }
    };
}

bindings!(
    backend,
    "package wharfinger:sdk-backend; world backend-exports { export wharfinger:plugin/backend@1.1.0; }",
    "export_backend"
);
bindings!(
    expansion,
    "package wharfinger:sdk-expansion; world expansion-exports { export wharfinger:plugin/expansion@1.1.0; }",
    "export_expansion"
);
bindings!(
    snapshots,
    "package wharfinger:sdk-snapshots; world snapshots-exports { export wharfinger:plugin/snapshots@1.1.0; }",
    "export_snapshots"
);
bindings!(
    capacity,
    "package wharfinger:sdk-capacity; world capacity-exports { export wharfinger:plugin/capacity@1.1.0; }",
    "export_capacity"
);
bindings!(
    health,
    "package wharfinger:sdk-health; world health-exports { export wharfinger:plugin/health@1.1.0; }",
    "export_health"
);

// It uses none of the host's types.
pub mod validation {
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package wharfinger:sdk-validation; world validation-exports { export wharfinger:plugin/validation@1.1.0; }",
        pub_export_macro: true,
        export_macro_name: "export_validation",
        generate_all,
    });
}

pub struct Exports<T>(PhantomData<T>);

/// A plugin has no stderr, so the text of a panic would be lost.
fn logging_panics<R>(call: impl FnOnce() -> R) -> R {
    std::panic::set_hook(Box::new(|panic| {
        log::write(&panic.to_string());
        if panic.payload_as_str().is_some_and(|message| message.starts_with("time not implemented")) {
            log::write("(a plugin has no system clock: use wharfinger_sdk::clock::now)");
        }
    }));
    call()
}

impl<T: Backend> backend::exports::wharfinger::plugin::backend::Guest for Exports<T> {
    fn describe() -> Description {
        logging_panics(T::describe)
    }

    fn provision(volume: &Volume) -> Result<Outcome> {
        logging_panics(|| T::provision(volume))
    }

    fn delete(volume: &Volume) -> Result<()> {
        logging_panics(|| T::delete(volume))
    }
}

impl<T: Expand> expansion::exports::wharfinger::plugin::expansion::Guest for Exports<T> {
    fn expand(volume: &Volume) -> Result<Outcome> {
        logging_panics(|| T::expand(volume))
    }
}

impl<T: Validate> validation::exports::wharfinger::plugin::validation::Guest for Exports<T> {
    fn check_parameters(parameters: Vec<(String, String)>) -> Vec<(String, String)> {
        let mut check = Check::new(parameters);
        logging_panics(|| T::check_parameters(&mut check));
        check.refusals
    }
}

impl<T: Snapshots> snapshots::exports::wharfinger::plugin::snapshots::Guest for Exports<T> {
    fn take(snapshot: &Volume) -> Result<()> {
        logging_panics(|| T::take(snapshot))
    }

    fn restore(volume: &Volume) -> Result<()> {
        logging_panics(|| T::restore(volume))
    }

    fn delete(snapshot: &Volume) -> Result<()> {
        logging_panics(|| T::delete(snapshot))
    }
}

impl<T: Capacity> capacity::exports::wharfinger::plugin::capacity::Guest for Exports<T> {
    fn measure() -> Result<Room> {
        logging_panics(T::measure)
    }
}

impl<T: Health> health::exports::wharfinger::plugin::health::Guest for Exports<T> {
    fn check() -> Result<()> {
        logging_panics(T::check)
    }
}
