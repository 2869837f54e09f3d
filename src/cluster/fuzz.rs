//! The fuzz target for peer messages, which is here because their types are this folder's own.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handshake::{Card, Hello};
use super::link::{Request, Response};

/// The contents of one frame, read as each kind of message.
pub fn peer_messages(input: &[u8]) {
    read_as::<Hello>(input);
    read_as::<Result<Card, String>>(input);
    read_as::<Request>(input);
    read_as::<Response>(input);
}

/// What decodes can be sent on, and then decodes to the same.
fn read_as<T: Serialize + DeserializeOwned>(input: &[u8]) {
    let recode = |bytes: &[u8]| postcard::to_stdvec(&postcard::from_bytes::<T>(bytes)?);
    if let Ok(bytes) = recode(input) {
        assert_eq!(recode(&bytes), Ok(bytes));
    }
}
