//! Sets up a store's client from a statement's options and the environment.
//!
//! What a statement says wins, and its keys are a set to which the environment adds nothing.

use std::sync::Arc;

use datafusion::common::{config_datafusion_err, config_err};
use datafusion::error::Result;
use datafusion_cli::object_storage::{
    AwsOptions, GcpOptions, get_cos_object_store_builder, get_gcs_object_store_builder,
    get_oss_object_store_builder, get_s3_object_store_builder,
};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{ClientConfigKey, StaticCredentialProvider};
use url::Url;

/// With `finds_region`, Amazon is asked for the bucket's region.
pub(super) async fn s3_builder(
    url: &Url,
    options: &AwsOptions,
    finds_region: bool,
) -> Result<AmazonS3Builder> {
    let options = match has_endpoint(options) {
        true => self_contained(options.clone()),
        false => options.clone(),
    };
    let mut builder = match url.scheme() {
        "oss" => get_oss_object_store_builder(url, &options)?,
        "cos" => get_cos_object_store_builder(url, &options)?,
        _ => get_s3_object_store_builder(url, &options, finds_region).await?,
    };
    // Those builders start from the environment, whose S3 endpoint and token would stay in force.
    if let Some(endpoint) = options.endpoint {
        builder = builder.with_config(Key::S3Endpoint, endpoint);
    }
    if let Some(allow_http) = options.allow_http {
        builder = builder.with_allow_http(allow_http);
    }
    if let Some((key_id, secret_key)) = options.access_key_id.zip(options.secret_access_key) {
        let keys = AwsCredential {
            key_id,
            secret_key,
            token: options.session_token,
        };
        builder = builder
            .with_credentials(Arc::new(StaticCredentialProvider::new(keys)))
            .with_skip_signature(options.skip_signature == Some(true));
    }
    Ok(builder)
}

/// Refuses a statement that gives only a part of a set of keys.
pub(super) fn check_keys(options: &AwsOptions) -> Result<()> {
    if has_keys(options) && (options.access_key_id.is_none() || options.secret_access_key.is_none())
    {
        return config_err!(
            "Give both 'aws.access_key_id' and 'aws.secret_access_key': the environment does not complete a statement's credentials"
        );
    }
    Ok(())
}

pub(super) fn gcs_builder(url: &Url, options: &GcpOptions) -> Result<GoogleCloudStorageBuilder> {
    use GoogleConfigKey::*;
    let given = [
        (ServiceAccount, &options.service_account_path),
        (ServiceAccountKey, &options.service_account_key),
        (
            ApplicationCredentials,
            &options.application_credentials_path,
        ),
    ];
    if given.iter().all(|(_, value)| value.is_none()) {
        return get_gcs_object_store_builder(url, options);
    }
    let bucket = url.host_str();
    let bucket = bucket.ok_or_else(|| config_datafusion_err!("{url} names no bucket"))?;
    // A builder cannot forget a setting, so the environment's accounts never go in.
    let inherited = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str().filter(|name| name.starts_with("GOOGLE_"))?;
        let key = name.to_ascii_lowercase().parse().ok();
        key.filter(|key| matches!(key, BaseUrl | Client(_)))
            .zip(value.into_string().ok())
    });
    let given = (given.into_iter()).filter_map(|(key, value)| Some((key, value.clone()?)));
    let builder = GoogleCloudStorageBuilder::new().with_bucket_name(bucket);
    Ok(inherited
        .chain(given)
        .fold(builder, |it, (key, value)| it.with_config(key, value)))
}

fn from_environment(key: Key) -> Option<String> {
    AmazonS3Builder::from_env().get_config_value(&key)
}

fn has_keys(options: &AwsOptions) -> bool {
    options.access_key_id.is_some()
        || options.secret_access_key.is_some()
        || options.session_token.is_some()
}

/// Fills in from the environment what `options` leave open.
pub(super) fn with_environment(mut options: AwsOptions) -> AwsOptions {
    let is_on = |key| {
        let value = from_environment(key)?.to_lowercase();
        matches!(&*value, "1" | "true" | "on" | "yes" | "y").then_some(true)
    };
    if !has_keys(&options) {
        options.access_key_id = from_environment(Key::AccessKeyId);
        options.secret_access_key = from_environment(Key::SecretAccessKey);
        options.session_token = from_environment(Key::Token);
        options.skip_signature = options.skip_signature.or(is_on(Key::SkipSignature));
    }
    options.region = options.region.or_else(|| from_environment(Key::Region));
    options.endpoint = (options.endpoint)
        .or_else(|| from_environment(Key::S3Endpoint))
        .or_else(|| from_environment(Key::Endpoint));
    options.allow_http = (options.allow_http).or(is_on(Key::Client(ClientConfigKey::AllowHttp)));
    options
}

pub(super) fn has_endpoint(options: &AwsOptions) -> bool {
    with_environment(options.clone()).endpoint.is_some()
}

/// For a bucket with an endpoint, fills in what datafusion-cli would otherwise ask Amazon for.
fn self_contained(options: AwsOptions) -> AwsOptions {
    let mut options = with_environment(options);
    options.region.get_or_insert_with(|| "us-east-1".into());
    // Without both keys the AWS SDK searches for credentials, and for a region even if it has one.
    if options.skip_signature == Some(true) {
        options.access_key_id = Some(String::new());
        options.secret_access_key = Some(String::new());
    }
    options
}
