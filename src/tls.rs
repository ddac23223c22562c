//! The cryptography behind every TLS connection.

/// Call before making a client. A second call changes nothing.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but the other provider takes minutes to build")]
pub fn install() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Begins a client for one site. It follows no redirect, which could take a secret somewhere else.
pub fn client_for(url: &reqwest::Url) -> reqwest::ClientBuilder {
    install();
    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    // A machine without root certificates can still speak plain HTTP.
    if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }
}
