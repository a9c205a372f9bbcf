//! The web console's files. They are served as they are written, apart from the libraries, which `make console` bundles.

use include_dir::{Dir, include_dir};

static ASSETS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/assets");

pub struct File {
    pub path: &'static str,
    pub media_type: &'static str,
    pub bytes: &'static [u8],
}

pub fn files() -> impl Iterator<Item = File> {
    ASSETS.files().chain(ASSETS.dirs().flat_map(Dir::files)).filter_map(|file| {
        let media_type = match file.path().extension()?.to_str()? {
            "html" => "text/html; charset=utf-8",
            "js" => "text/javascript; charset=utf-8",
            "css" => "text/css; charset=utf-8",
            "svg" => "image/svg+xml",
            "txt" => "text/plain; charset=utf-8",
            _ => return None,
        };
        Some(File { path: file.path().to_str()?, media_type, bytes: file.contents() })
    })
}
