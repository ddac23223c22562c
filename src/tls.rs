//! The cryptography behind every TLS connection.

/// Call before making a client. A second call changes nothing.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but the other provider takes minutes to build")]
pub fn install() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}
