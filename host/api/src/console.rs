//! The web console's files, which need no token.

use axum::Router;
use axum::http::header;
use axum::routing::get;
use penstock_console::files;

/// Nothing runs or loads but these files, and no text can be made into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

pub fn routes() -> Router {
    files().fold(Router::new(), |router, file| {
        let headers = [
            (header::CONTENT_TYPE, file.media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        let path = if file.path == "index.html" { "/".to_owned() } else { format!("/console/{}", file.path) };
        router.route(&path, get(async move || (headers, file.bytes)))
    })
}
