//! Renders the pages that the proxy answers with, and lists their files.

use lbctl_api::model::Pages;
use lbctl_api::value::{Page, StatusCode};

use super::config::{Config, quote};
use super::files::page_file;
use super::model::Shape;
use super::route::Action;

/// The words of `return` and `http-error` that give the body.
pub fn body(out: &Config, page: &Page) -> String {
    let source = if out.is_standalone {
        let lines: Vec<_> = page.as_str().split('\n').map(quote).collect();
        format!("string {}", lines.join(r"\n").replace('\r', r"'\r'"))
    } else {
        format!("file {}", page_file(page.as_str()))
    };
    format!("content-type {} {source}", quote(page.content_type()))
}

pub fn errors(out: &mut Config, pages: &Pages) {
    for (status, page) in pages {
        if out.is_standalone && page.as_response().is_none() {
            let body = body(out, page);
            out.line(format!("http-error status {status} {body} hdr cache-control no-cache"));
        } else {
            out.line(format!("errorfile {status} {}", page_file(&error_response(*status, page))));
        }
    }
}

fn error_response(status: StatusCode, page: &Page) -> String {
    let Some((head, body)) = page.as_response() else {
        let reason = reqwest::StatusCode::from_u16(status.get())
            .ok()
            .and_then(|it| it.canonical_reason())
            .unwrap_or("Error");
        return format!(
            "HTTP/1.1 {status} {reason}\r\nContent-Type: {}\r\nContent-Length: {}\r\nCache-Control: no-cache\r\n\r\n{page}",
            page.content_type(),
            page.as_str().len()
        );
    };
    // Reading the file may have changed its line ends, and so its length.
    let kept = head.lines().filter(|it| !it.to_ascii_lowercase().starts_with("content-length:"));
    let head: String = kept.flat_map(|line| [line, "\r\n"]).collect();
    format!("{head}Content-Length: {}\r\n\r\n{body}", body.len())
}

/// The name and the text of each file that the config answers from.
pub fn files(shape: &Shape, is_standalone: bool) -> impl Iterator<Item = (String, String)> {
    let routes = shape.frontends.values().flat_map(|it| &it.routes).filter(move |_| !is_standalone);
    let bodies = routes.filter_map(|it| {
        if let Action::Respond { body, .. } = &it.action { body.as_ref() } else { None }
    });
    (shape.frontends.values().flat_map(|it| &it.options.error_pages))
        .chain(shape.backends.values().flat_map(|it| &it.options.error_pages))
        .filter(move |(_, page)| !is_standalone || page.as_response().is_some())
        .map(|(status, page)| error_response(*status, page))
        .chain(bodies.map(|page| page.as_str().to_owned()))
        .map(|text| (page_file(&text), text))
}
