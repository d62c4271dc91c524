use hyper::{Request, Response};
use k8s_openapi::api::core::v1::Node;
use kube::client::Body;
use serde_json::json;

use super::*;

/// Just longer than [`SLACK`] and [`SLOW_PAGE`].
const SLOW: Duration = Duration::from_millis(5700);
const AT_ONCE: Duration = Duration::ZERO;

type Queries = Arc<Mutex<Vec<String>>>;

/// A server with two empty pages, whose watches end as they begin. `fate` gives a query's delay and status.
fn server(fate: fn(&str) -> (Duration, u16)) -> (Api<Node>, Queries) {
    let queries = Queries::default();
    let seen = queries.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        let query = request.uri().query().unwrap().to_string();
        seen.lock().unwrap().push(query.clone());
        async move {
            let (delay, code) = fate(&query);
            sleep(delay).await;
            let next = if query.contains("continue=") { "" } else { "second" };
            let page = json!({ "metadata": { "resourceVersion": "1", "continue": next }, "items": [] });
            let body = if query.contains("watch=") { String::new() } else { page.to_string() };
            Ok::<_, Infallible>(Response::builder().status(code).body(Body::from(body.into_bytes())).unwrap())
        }
    });
    (Api::all(kube::Client::new(service, "default")), queries)
}

fn all() -> Query {
    Query::all(Duration::from_mins(5))
}

#[tokio::test]
async fn after_a_watch_is_cut_off_the_next_is_shorter() {
    let ((api, queries), query) = (server(|_| (AT_ONCE, 200)), all());
    let mut watch = Watch::open(&api, &query, "1".into()).await.unwrap();
    watch.opened -= Duration::from_secs(20);

    assert!(watch.read_to_end(&query.length, &mut |_| {}).await.is_err());

    Watch::open(&api, &query.clone(), "1".into()).await.unwrap();
    let queries = queries.lock().unwrap();
    assert!(queries[0].contains("timeoutSeconds=25") && queries[1].contains("timeoutSeconds=12"), "{queries:?}");
}

#[tokio::test]
async fn a_page_that_times_out_is_asked_for_again_with_half_as_many() {
    let is_too_large = |query: &str| match query.contains("continue=") && query.contains("limit=100") {
        true => (SLOW, 504),
        false => (AT_ONCE, 200),
    };
    let (api, queries) = server(is_too_large);

    list(&api, &all(), &mut |_| {}).await.unwrap();

    let queries = queries.lock().unwrap();
    assert!(queries.len() == 3 && queries[2].contains("limit=50&continue=second"), "{queries:?}");
}

#[tokio::test]
async fn a_watch_may_be_slow_to_open_only_while_a_list_runs() {
    let (api, _) = server(|_| (SLOW, 200));
    let (listing, idle) = (all(), all());
    let sibling = listing.clone();
    let _running = sibling.begin_list();

    let opened = tokio::join!(Watch::open(&api, &listing, "1".into()), Watch::open(&api, &idle, "1".into()));

    assert!(opened.0.is_ok() && opened.1.is_err());
}
