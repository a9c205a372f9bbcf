//! `/v1/jobs`: their lives, history and savepoints.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use penstock_core::limits::JOB_FILE_BYTES;
use penstock_protocol::rates::Sample;
use penstock_protocol::requests::{JobFile, NewSavepoint, Rescale, Rollback};
use penstock_protocol::views::{Action, Changed, Checkpoint, Job, Revision, Savepoint, State};
use penstock_protocol::{Kind, Outcome};
use penstock_server::Options;
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::body::{Given, parse, whole};
use crate::problem::Answer;
use crate::routes::{Routes, Shared};

pub fn routes() -> Routes {
    let routes = [
        routes!(list_jobs),
        routes!(put_job, get_job, delete_job),
        routes!(pause),
        routes!(stop),
        routes!(resume),
        routes!(rescale),
        routes!(rollback),
        routes!(history),
        routes!(samples),
        routes!(checkpoints),
        routes!(list_savepoints, take_savepoint),
        routes!(delete_savepoint),
    ];
    routes.into_iter().fold(Routes::new(), Routes::routes)
}

/// A slip in `dry_run` must not make a change, so unknown parameters are refused.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct How {
    /// Check everything, say what would happen, and change nothing.
    dry_run: Option<bool>,
    /// Swap even if the new version could not read a recent record.
    force: Option<bool>,
    /// The nodes and `OPERATOR.STATE`s whose state may be dropped if it no longer fits, with commas between.
    drop_state: Option<String>,
    /// For how long after a swap a failure rolls it back. By default `5m`; `0s` turns that off.
    rollback_within: Option<String>,
    /// For a new job: `JOB/SAVEPOINT`, or a savepoint's folder under the server's `--files`.
    from_savepoint: Option<String>,
}

/// For a call that has no dry run, and must not seem to.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoParameters {}

fn names(list: Option<String>) -> Vec<String> {
    list.iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
}

impl How {
    pub fn options(self) -> Outcome<Options> {
        if self.from_savepoint.is_some() {
            return Err(Kind::Invalid.because("only a new job can start from a savepoint"));
        }
        let within = self.rollback_within.as_deref().map(humantime::parse_duration).transpose();
        Ok(Options {
            is_dry: self.dry_run == Some(true),
            force: self.force == Some(true),
            drop_state: names(self.drop_state),
            rollback_within: within.map_err(|error| Kind::Invalid.because(format!("`rollback_within`: {error}")))?,
            savepoint: None,
        })
    }
}

/// The keys of a job file, or a file with overrides.
#[derive(ToSchema)]
#[serde(untagged)]
#[expect(dead_code)]
enum JobBody {
    File(JobFile),
    #[schema(value_type = Object)]
    Keys(Value),
}

/// No TOML document begins with a brace.
fn job_file(body: &[u8]) -> Outcome<JobFile> {
    let text =
        str::from_utf8(body).map_err(|error| Kind::Malformed.because(format!("the job is not UTF-8: {error}")))?;
    let mut toml = text.trim_start_matches('\u{feff}').to_owned();
    if toml.trim_start().starts_with('{') {
        let keys: Map<String, Value> = parse(toml.as_bytes())?;
        if keys.contains_key("toml") {
            return parse(toml.as_bytes());
        }
        toml = toml::to_string(&keys)
            .map_err(|error| Kind::Invalid.because(format!("the job has a wrong value: {error}")))?;
    }
    Ok(JobFile { toml, set: Vec::new(), parallelism: None, folder: None, working_folder: None })
}

/// Lists the jobs.
#[utoipa::path(get, path = "/v1/jobs", responses((status = OK, description = "By name", body = [Job])))]
async fn list_jobs(server: Shared) -> Json<Vec<Job>> {
    Json(server.views().await)
}

/// Creates a job or changes it: by a swap if only components, functions, parameters and limits differ.
#[utoipa::path(
    put, path = "/v1/jobs/{job}", params(("job" = String, Path), How),
    request_body(content((String = "application/toml"), (JobBody = "application/json"))),
    responses(
        (status = CREATED, description = "It has started", body = Changed),
        (status = OK, description = "The change is live and durable, or would be", body = Changed),
    ),
)]
async fn put_job(
    server: Shared,
    Path(job): Path<String>,
    Query(mut how): Query<How>,
    body: Body,
) -> Answer<(StatusCode, Json<Changed>)> {
    let file = job_file(&whole(body, 2 * JOB_FILE_BYTES as usize).await?.0)?;
    let options = Options { savepoint: how.from_savepoint.take(), ..how.options()? };
    let changed = server.put(job, file, options).await?;
    Ok((
        if changed.action == Action::Create && !changed.dry_run { StatusCode::CREATED } else { StatusCode::OK },
        Json(changed),
    ))
}

/// Says how a job stands.
#[utoipa::path(
    get, path = "/v1/jobs/{job}", params(("job" = String, Path)),
    responses((status = OK, description = "The job", body = Job)),
)]
async fn get_job(server: Shared, Path(job): Path<String>) -> Answer<Json<Job>> {
    Ok(Json(server.job(&job)?.view().await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Deleting {
    /// Delete its savepoints too, and any lines that it has yet to read.
    force: Option<bool>,
}

/// Stops a job, and deletes its state and history. Its output stays.
#[utoipa::path(
    delete, path = "/v1/jobs/{job}", params(("job" = String, Path), Deleting),
    responses((status = NO_CONTENT, description = "Deleted")),
)]
async fn delete_job(server: Shared, Path(job): Path<String>, Query(how): Query<Deleting>) -> Answer<StatusCode> {
    Ok(server.delete(&job, how.force == Some(true)).await.map(|()| StatusCode::NO_CONTENT)?)
}

/// Takes a checkpoint and ends the job's process. Its `http:` sources go on taking lines.
#[utoipa::path(
    post, path = "/v1/jobs/{job}/pause", params(("job" = String, Path)),
    responses((status = OK, description = "The job", body = Job)),
)]
async fn pause(server: Shared, Path(job): Path<String>, _: Query<NoParameters>) -> Answer<Json<Job>> {
    server.job(&job)?.rest(State::Paused).await?;
    get_job(server, Path(job)).await
}

/// Takes a checkpoint and ends the job's process. Its `http:` sources refuse lines.
#[utoipa::path(
    post, path = "/v1/jobs/{job}/stop", params(("job" = String, Path)),
    responses((status = OK, description = "The job", body = Job)),
)]
async fn stop(server: Shared, Path(job): Path<String>, _: Query<NoParameters>) -> Answer<Json<Job>> {
    server.job(&job)?.rest(State::Stopped).await?;
    get_job(server, Path(job)).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Resuming {
    /// The sources and sinks that may start afresh if they no longer fit, with commas between.
    drop_state: Option<String>,
}

/// Starts a job again from its checkpoint.
#[utoipa::path(
    post, path = "/v1/jobs/{job}/resume", params(("job" = String, Path), Resuming),
    responses((status = OK, description = "The job", body = Job)),
)]
async fn resume(server: Shared, Path(job): Path<String>, Query(how): Query<Resuming>) -> Answer<Json<Job>> {
    server.job(&job)?.resume(Options { drop_state: names(how.drop_state), ..Options::default() }).await?;
    get_job(server, Path(job)).await
}

/// Restarts a job at another parallelism.
#[utoipa::path(
    post, path = "/v1/jobs/{job}/rescale", params(("job" = String, Path), How), request_body = Rescale,
    responses((status = OK, description = "What was done", body = Changed)),
)]
async fn rescale(
    server: Shared,
    Path(job): Path<String>,
    Query(how): Query<How>,
    Given(to): Given<Rescale>,
) -> Answer<Json<Changed>> {
    Ok(Json(server.job(&job)?.rescale(to.parallelism.into(), how.options()?).await?))
}

/// Swaps forward to an earlier revision. Committed output stands.
#[utoipa::path(
    post, path = "/v1/jobs/{job}/rollback", params(("job" = String, Path), How), request_body = Option<Rollback>,
    responses((status = OK, description = "What was done", body = Changed)),
)]
async fn rollback(
    server: Shared,
    Path(job): Path<String>,
    Query(how): Query<How>,
    Given(to): Given<Rollback>,
) -> Answer<Json<Changed>> {
    Ok(Json(server.job(&job)?.rollback(to.to, how.options()?).await?))
}

/// Lists a job's last 100 revisions.
#[utoipa::path(
    get, path = "/v1/jobs/{job}/history", params(("job" = String, Path)),
    responses((status = OK, description = "The latest first", body = [Revision])),
)]
async fn history(server: Shared, Path(job): Path<String>) -> Answer<Json<Vec<Revision>>> {
    Ok(Json(server.job(&job)?.history().await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct After {
    /// The `time` of the last sample that the caller has.
    after: Option<i64>,
}

/// Gives a job's rates for each of the last 900 seconds that it ran, or fewer if it has over 20 nodes. They are lost with the server.
#[utoipa::path(
    get, path = "/v1/jobs/{job}/samples", params(("job" = String, Path), After),
    responses((status = OK, description = "The oldest first", body = [Sample])),
)]
async fn samples(server: Shared, Path(job): Path<String>, Query(since): Query<After>) -> Answer<Json<Vec<Sample>>> {
    Ok(Json(server.job(&job)?.samples_after(since.after.unwrap_or(0))))
}

/// Lists a job's recent checkpoints.
#[utoipa::path(
    get, path = "/v1/jobs/{job}/checkpoints", params(("job" = String, Path)),
    responses((status = OK, description = "The latest first", body = [Checkpoint])),
)]
async fn checkpoints(server: Shared, Path(job): Path<String>) -> Answer<Json<Vec<Checkpoint>>> {
    Ok(Json(server.job(&job)?.checkpoints().await?))
}

/// Lists a job's savepoints.
#[utoipa::path(
    get, path = "/v1/jobs/{job}/savepoints", params(("job" = String, Path)),
    responses((status = OK, description = "The oldest first", body = [Savepoint])),
)]
async fn list_savepoints(server: Shared, Path(job): Path<String>) -> Answer<Json<Vec<Savepoint>>> {
    Ok(Json(server.job(&job)?.savepoints().await?))
}

/// Keeps a fresh checkpoint under a name.
#[utoipa::path(
    post, path = "/v1/jobs/{job}/savepoints", params(("job" = String, Path)), request_body = NewSavepoint,
    responses((status = CREATED, description = "The savepoint", body = Savepoint)),
)]
async fn take_savepoint(
    server: Shared,
    Path(job): Path<String>,
    _: Query<NoParameters>,
    Given(new): Given<NewSavepoint>,
) -> Answer<(StatusCode, Json<Savepoint>)> {
    Ok((StatusCode::CREATED, Json(server.job(&job)?.take_savepoint(new.name).await?)))
}

/// Deletes a savepoint.
#[utoipa::path(
    delete, path = "/v1/jobs/{job}/savepoints/{name}", params(("job" = String, Path), ("name" = String, Path)),
    responses((status = NO_CONTENT, description = "Deleted")),
)]
async fn delete_savepoint(
    server: Shared,
    Path((job, name)): Path<(String, String)>,
    _: Query<NoParameters>,
) -> Answer<StatusCode> {
    Ok(server.job(&job)?.delete_savepoint(name).await.map(|()| StatusCode::NO_CONTENT)?)
}
