//! The generated traffic and the schema's fuzzer take their routes from the OpenAPI document, so it must have them all.

use std::collections::BTreeSet;

use super::{LONG, client, start};
use crate::http::{playground, routes};

#[test]
fn the_document_has_every_route_of_the_router() {
    let parts = start("plain", LONG, |backend| backend);
    // axum lists a router's paths nowhere but in its debugging form.
    let listing = format!("{:?}", routes::router(&parts.app));
    let paths = listing.split('"').filter(|text| text.starts_with('/') && !text.contains("__private__axum"));
    let routed = BTreeSet::from_iter(paths.filter(|path| !playground::has_route(path)));
    assert!(routed.contains("/v1/completions") && routed.len() > 20, "{listing}");

    let (_, address) = parts.run();
    let mut reply = client().get(format!("http://{address}/openapi.json")).call().unwrap();
    let document: serde_json::Value = reply.body_mut().read_json().unwrap();
    for path in routed {
        let written = path.replace('*', "");
        assert!(document["paths"][&written].is_object(), "{path} is not in the OpenAPI document");
    }
}
