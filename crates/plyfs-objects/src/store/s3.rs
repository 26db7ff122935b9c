//! `s3://BUCKET/PREFIX`: S3 and its kin.
//!
//! `object_store` only signs the requests. Its client is never built, and so neither is any provider that
//! would ask a metadata, container or token service for credentials.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::{HttpRequest, HttpRequestBody};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use plyfs_core::{Errno, Error, Result, Space};
use reqwest::header::{HeaderMap, HeaderValue, IF_NONE_MATCH};
use reqwest::{Method, Request, StatusCode};
use zeroize::Zeroize;

use super::http::{Answer, Http, ask_for, printable};
use super::{
    Area, LOG, LONGEST, MOST_NAMES, Name, Put, Reach, Retrying, Settings, Store, Url, Variables, xml,
};

/// What Signature Version 4 escapes in a query, and in a path.
const QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const PATH: &AsciiSet = &QUERY.remove(b'/');

/// Some servers send pages of a hundred names.
const PAGES: usize = MOST_NAMES / 100;

/// Sends no request yet.
pub(super) fn open(url: &Url, settings: &Settings, variables: Variables<'_>) -> Result<Arc<dyn Store>> {
    let (bucket, prefix) = url.bucket().ok_or(Errno::INVAL)?;
    // These go into headers.
    let word = |name: &str| match variables(name)? {
        Some(text) if !text.trim().bytes().all(|byte| byte.is_ascii_graphic()) => Err(Error::new(
            Errno::INVAL,
            format!("{name} holds a space or a character that is not plain ASCII"),
        )),
        text => Ok(text.map(|text| text.trim().to_owned())),
    };
    let needed = |name: &str| {
        word(name)?.ok_or_else(|| {
            Error::new(
                Errno::ACCESS,
                format!("{name} is not set, and S3 credentials come only from the environment"),
            )
        })
    };
    let credential = AwsCredential {
        key_id: needed("AWS_ACCESS_KEY_ID")?,
        secret_key: needed("AWS_SECRET_ACCESS_KEY")?,
        token: word("AWS_SESSION_TOKEN")?,
    };
    let region = word("AWS_REGION")?.or(word("AWS_DEFAULT_REGION")?).unwrap_or_else(|| "us-east-1".into());
    if !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        return Err(Error::new(
            Errno::INVAL,
            format!("{region:?} is no region; set AWS_REGION to the bucket's"),
        ));
    }
    let base = address(word("AWS_ENDPOINT_URL_S3")?.or(word("AWS_ENDPOINT_URL")?), bucket, &region)?;
    let store = S3 {
        http: Http::new(&base, settings)?,
        base: base.as_str().trim_end_matches('/').into(),
        bucket: bucket.into(),
        prefix: if prefix.is_empty() { String::new() } else { format!("{prefix}/") },
        credential,
        region,
        has_conditions: AtomicBool::new(true),
    };
    let patience = store.http.patience.clone();
    Ok(Arc::new(Retrying::new(store, patience)))
}

/// Where the bucket is.
fn address(endpoint: Option<String>, bucket: &str, region: &str) -> Result<url::Url> {
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    let text = match endpoint {
        Some(endpoint) => format!("{}/{bucket}", endpoint.trim_end_matches('/')),
        // Amazon's certificate covers one label only.
        None if bucket.contains('.') => format!("https://s3.{region}.{domain}/{bucket}"),
        None => format!("https://{bucket}.s3.{region}.{domain}"),
    };
    let is_plain =
        |url: &url::Url| matches!(url.scheme(), "http" | "https") && !text.contains(['@', '?', '#']);
    url::Url::parse(&text).ok().filter(is_plain).ok_or_else(|| {
        Error::new(
            Errno::INVAL,
            "AWS_ENDPOINT_URL must look like https://HOST or http://HOST:PORT, with no password",
        )
    })
}

struct S3 {
    http: Http,
    /// The bucket's address, with no slash at its end.
    base: String,
    bucket: String,
    prefix: String,
    credential: AwsCredential,
    region: String,
    /// Cleared once the server has said that it lacks conditional writes.
    has_conditions: AtomicBool,
}

impl S3 {
    fn call(&self, method: Method, tail: &str, headers: HeaderMap, body: &[u8]) -> Result<Answer> {
        let unsendable = |why: &dyn std::error::Error| Error::new(Errno::IO, format!("cannot ask S3: {why}"));
        let url = url::Url::parse(&format!("{}{tail}", self.base)).map_err(|why| unsendable(&why))?;
        let mut signed = HttpRequest::new(HttpRequestBody::empty());
        *signed.method_mut() = method.clone();
        *signed.uri_mut() = url.as_str().parse().map_err(|why| unsendable(&why))?;
        // A body is authenticated when it is read back, so hashing it here would only cost time.
        let signer =
            AwsAuthorizer::new(&self.credential, "s3", &self.region).with_sign_payload(body.is_empty());
        signer.try_authorize(&mut signed, None).map_err(|why| unsendable(&why))?;
        let mut request = Request::new(method, url);
        *request.headers_mut() = signed.into_parts().0.headers;
        request.headers_mut().extend(headers);
        self.http.send(request, body, LONGEST)
    }

    fn key(&self, name: &Name) -> String {
        format!("/{}{}", utf8_percent_encode(&self.prefix, PATH), name.path())
    }

    fn names_in(&self, area: Area, prefix: &str) -> Result<Vec<Name>> {
        let first = format!("?list-type=2&delimiter=%2F&prefix={}", utf8_percent_encode(prefix, QUERY));
        let (mut names, mut query) = (Vec::new(), first.clone());
        for _ in 0..PAGES {
            let answer = self.call(Method::GET, &query, HeaderMap::new(), &[])?;
            if !answer.status.is_success() {
                return Err(self.refusal(&answer));
            }
            let texts = |element| xml::texts(&answer.body, "ListBucketResult", element);
            let keys = texts("Key").ok_or_else(|| self.http.blame(Errno::IO, "sent no S3 listing"))?;
            names.extend(keys.iter().filter_map(|key| Name::parse_in(area, key.rsplit('/').next()?)));
            if texts("IsTruncated").is_none_or(|flags| flags != ["true"]) {
                return Ok(names);
            }
            let token = texts("NextContinuationToken").and_then(|mut tokens| tokens.pop());
            let next = token
                .map(|token| format!("{first}&continuation-token={}", utf8_percent_encode(&token, QUERY)));
            let Some(next) = next.filter(|next| *next != query && names.len() <= MOST_NAMES) else { break };
            query = next;
        }
        Err(self.http.blame(Errno::IO, "sent a listing that does not end"))
    }

    fn refusal(&self, answer: &Answer) -> Error {
        let code = code(answer);
        let (errno, hint) = match code.as_str() {
            "NoSuchBucket" => {
                return self
                    .http
                    .blame(Errno::IO, &format!("has no bucket {}; create it first", self.bucket));
            }
            "PermanentRedirect" | "AuthorizationHeaderMalformed" => (Errno::IO, "; check AWS_REGION"),
            "RequestTimeTooSkewed" => (Errno::ACCESS, "; set this machine's clock"),
            "ExpiredToken" | "InvalidToken" => (Errno::ACCESS, "; renew AWS_SESSION_TOKEN"),
            "RequestTimeout" | "IncompleteBody" | "ConditionalRequestConflict" | "OperationAborted" => {
                (Errno::AGAIN, "")
            }
            _ if code.contains("QuotaExceeded") || code.contains("StorageFull") => (Errno::NOSPC, ""),
            _ if answer.errno() == Errno::ACCESS => {
                (Errno::ACCESS, "; check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and their permissions")
            }
            "" if answer.errno() == Errno::IO => {
                (Errno::IO, "; check that AWS_ENDPOINT_URL names an S3 server")
            }
            _ => (answer.errno(), ""),
        };
        let words = xml::text(&answer.body, "Error", "Message").unwrap_or_default();
        let detail =
            if code.is_empty() { code } else { format!(" ({})", printable(&format!("{code}: {words}"))) };
        self.http.blame_for(answer, errno, &format!("answered {}{detail}{hint}", answer.status))
    }
}

fn code(answer: &Answer) -> String {
    xml::text(&answer.body, "Error", "Code").unwrap_or_default()
}

/// Any other 404 is about the bucket or the endpoint, and must not pass for a deleted object.
fn is_absent(answer: &Answer) -> bool {
    answer.status == StatusCode::NOT_FOUND && code(answer) == "NoSuchKey"
}

impl Store for S3 {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        let conditional = how == Put::New && self.has_conditions.load(Ordering::Relaxed);
        let headers =
            conditional.then_some((IF_NONE_MATCH, HeaderValue::from_static("*"))).into_iter().collect();
        let answer = self.call(Method::PUT, &self.key(name), headers, bytes)?;
        match answer.status {
            status if status.is_success() => Ok(()),
            StatusCode::PRECONDITION_FAILED if conditional => Err(Errno::EXIST.into()),
            StatusCode::NOT_IMPLEMENTED if conditional => {
                self.has_conditions.store(false, Ordering::Relaxed);
                self.put(name, bytes, Put::Replace)
            }
            _ => Err(self.refusal(&answer)),
        }
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        match self.call(Method::GET, &self.key(name), ask_for(&range), &[])? {
            answer if answer.has_range() => self.http.range_of(answer, range),
            answer if is_absent(&answer) => Err(Errno::NOENT.into()),
            answer => Err(self.refusal(&answer)),
        }
    }

    fn delete(&self, name: &Name) -> Result<()> {
        let answer = self.call(Method::DELETE, &self.key(name), HeaderMap::new(), &[])?;
        if answer.status.is_success() || is_absent(&answer) { Ok(()) } else { Err(self.refusal(&answer)) }
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.names_in(Area::Flat, &self.prefix)
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        self.names_in(Area::Log, &format!("{}{LOG}/", self.prefix))
    }

    fn space(&self) -> Option<Space> {
        None
    }

    fn reach(&self) -> Reach {
        Reach::Ranges
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        self.credential.secret_key.zeroize();
        self.credential.token.zeroize();
    }
}
