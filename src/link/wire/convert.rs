//! Helpers for the types that have the same shape in the model and in the protocol.
//!
//! The code that the macros write names every field or variant. If one is added on either side and
//! is missing from the list, the build fails at the macro's call.

/// Converts each item of a list.
pub(super) fn convert_all<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}

/// Implements `From` both ways between two structs whose fields have the same names and types.
///
/// `copy_fields!(Check, v1::Check, [title, kind]);` expands to this, and to its reverse:
///
/// ```text
/// impl From<Check> for v1::Check {
///     fn from(value: Check) -> Self {
///         Self { title: value.title, kind: value.kind }
///     }
/// }
/// ```
macro_rules! copy_fields {
    ($model:ty, $wire:ty, [$($field:ident),* $(,)?]) => {
        impl From<$model> for $wire {
            fn from(value: $model) -> Self {
                Self { $($field: value.$field,)* }
            }
        }

        impl From<$wire> for $model {
            fn from(value: $wire) -> Self {
                Self { $($field: value.$field,)* }
            }
        }
    };
}

/// Implements `From` both ways between two enums whose variants have the same names.
///
/// The protocol's enum also has `Unspecified`. That is what prost's getters give for a field that
/// is absent, and for a value that only a later version knows. The last argument says how it reads.
///
/// `map_variants!(Health, v1::Health, [Healthy, Unknown], Health::Unknown);` expands to this, and
/// to its reverse:
///
/// ```text
/// impl From<v1::Health> for Health {
///     fn from(value: v1::Health) -> Self {
///         match value {
///             v1::Health::Healthy => Self::Healthy,
///             v1::Health::Unknown => Self::Unknown,
///             v1::Health::Unspecified => Health::Unknown,
///         }
///     }
/// }
/// ```
macro_rules! map_variants {
    ($model:ty, $wire:ty, [$($variant:ident),* $(,)?], $if_unspecified:expr) => {
        impl From<$model> for $wire {
            fn from(value: $model) -> Self {
                match value {
                    $(<$model>::$variant => Self::$variant,)*
                }
            }
        }

        impl From<$wire> for $model {
            fn from(value: $wire) -> Self {
                match value {
                    $(<$wire>::$variant => Self::$variant,)*
                    <$wire>::Unspecified => $if_unspecified,
                }
            }
        }
    };
}

pub(super) use {copy_fields, map_variants};
