//! The parts of a document that reach other systems than Salesforce.

use async_graphql::{InputObject, SimpleObject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::check::{check_distinct, paths};
use super::parts::yes;
use super::{Document, Risk};
use crate::error::Faults;
use crate::patch::choices;
use crate::pattern;

choices! {
    /// An HTTP method. All but GET count as a change.
    HttpMethod {
        /// Arguments go in the query.
        #[default]
        Get,
        /// Arguments go in a JSON body.
        Post,
        /// Arguments go in a JSON body.
        Put,
        /// Arguments go in a JSON body.
        Patch,
        /// Arguments go in the query.
        Delete,
    }
}

/// A version's secret. Its value is never shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject)]
#[graphql(name = "Secret")]
pub struct SecretRef {
    /// It changes with the value.
    pub id: String,
    /// The environment variable that scripts read it from.
    pub name: String,
    /// What it is for.
    pub description: Option<String>,
    /// Off keeps it without using it.
    pub enabled: bool,
}

/// A header of each request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, SimpleObject, InputObject)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[graphql(input_name = "HeaderInput")]
pub struct Header {
    /// Such as `Authorization`.
    pub name: String,
    /// Its value, or with `secret` its start, such as `Bearer `.
    #[serde(default)]
    #[graphql(default)]
    pub value: String,
    /// The name of a secret whose value follows.
    pub secret: Option<String>,
}

/// An endpoint. The model sees it as the tool `http_NAME`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, SimpleObject, InputObject)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[graphql(input_name = "HttpToolInput")]
pub struct HttpTool {
    /// Small letters, digits and `_`.
    pub name: String,
    /// Tells the agent when to call it.
    pub description: String,
    /// How it is called.
    #[serde(default)]
    #[graphql(default)]
    pub method: HttpMethod,
    /// `{name}` in its path stands for that argument.
    pub url: String,
    /// The JSON Schema of its arguments, which is of the type `object`.
    pub parameters: Value,
    /// What each request carries.
    #[serde(default)]
    #[graphql(default)]
    pub headers: Vec<Header>,
    /// Also for anonymous visitors.
    #[serde(default)]
    #[graphql(default)]
    pub public: bool,
    /// Off keeps it without using it.
    #[serde(default = "yes")]
    #[graphql(default_with = "yes()")]
    pub enabled: bool,
}

/// An MCP server, reached by streamable HTTP.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, SimpleObject, InputObject)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[graphql(input_name = "McpServerInput")]
pub struct McpServer {
    /// Up to 20 small letters, digits and `_`.
    pub name: String,
    /// Its endpoint.
    pub url: String,
    /// What each request carries.
    #[serde(default)]
    #[graphql(default)]
    pub headers: Vec<Header>,
    /// The only tools of it that the agent may call. `mcpToolAccept` adds one.
    #[serde(default)]
    #[graphql(default)]
    pub operations: Vec<McpOperation>,
    /// Also for anonymous visitors.
    #[serde(default)]
    #[graphql(default)]
    pub public: bool,
    /// Off keeps it without using it.
    #[serde(default = "yes")]
    #[graphql(default_with = "yes()")]
    pub enabled: bool,
}

/// A tool of an MCP server, as an editor accepted it. The model sees it as `mcp_SERVER_NAME`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, SimpleObject, InputObject)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[graphql(input_name = "McpOperationInput")]
pub struct McpOperation {
    /// The server's name for it.
    pub name: String,
    /// LOW is for a tool that only reads. Any other counts as a change.
    pub risk: Risk,
    /// The tool is held if the server gives another.
    pub description: String,
    /// The JSON Schema of its arguments. The same holds for it.
    pub parameters: Value,
}

impl McpServer {
    pub fn call_name(&self, operation: &McpOperation) -> String {
        format!("mcp_{}_{:.39}", self.name, operation.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
    }
}

impl Document {
    pub fn allows_host(&self, url: &Url) -> bool {
        let is_it = |host: &String| {
            Url::parse(&format!("{}://{host}", url.scheme())).is_ok_and(|listed| listed.origin() == url.origin())
        };
        self.allowed_hosts.iter().any(is_it)
    }

    pub(super) fn check_outside(&self, faults: &mut Faults) {
        for (path, package) in paths("pythonPackages", &self.python_packages) {
            let shape = pattern!(
                r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}(\[[A-Za-z0-9,_-]{1,100}\])?((==|>=|<=|~=|!=|<|>)[0-9][0-9A-Za-z.*]{0,30},?){0,3}$"
            );
            let is_file = pattern!(r"(?i)\.(whl|zip|tar|t?gz|t?bz2?|t?xz|t?lz|lzma)($|\[)").is_match(package);
            faults.require(
                shape.is_match(package) && !is_file,
                &path,
                "Give a package's name, and optionally a version, such as `scipy==1.14.1`.",
            );
        }
        for (path, host) in paths("allowedHosts", &self.allowed_hosts) {
            let is_host =
                !host.contains(['/', '*', '@', '?', '#', '\\']) && Url::parse(&format!("https://{host}")).is_ok();
            faults.require(is_host, &path, "Give one exact host, with its port if that is not 443.");
        }
        for (path, tool) in paths("httpTools", &self.http_tools) {
            faults.identifier(&format!("{path}.name"), &tool.name, '_', 50);
            faults.text(&format!("{path}.description"), &tool.description, 1, 1000);
            check_endpoint(faults, &path, &tool.url, &tool.headers);
            check_schema(faults, &path, &tool.parameters);
        }
        for (path, server) in paths("mcpServers", &self.mcp_servers) {
            faults.identifier(&format!("{path}.name"), &server.name, '_', 20);
            check_endpoint(faults, &path, &server.url, &server.headers);
            for (path, operation) in paths(&format!("{path}.operations"), &server.operations) {
                faults.text(&format!("{path}.description"), &operation.description, 0, 10_000);
                check_schema(faults, &path, &operation.parameters);
            }
        }
        check_distinct(faults, "httpTools", self.http_tools.iter().map(|tool| tool.name.clone()));
        check_distinct(faults, "mcpServers", self.mcp_servers.iter().map(|server| server.name.clone()));
        let calls = self
            .mcp_servers
            .iter()
            .flat_map(|server| server.operations.iter().map(|operation| server.call_name(operation)));
        check_distinct(faults, "mcpServers.operations", calls);
    }
}

fn check_endpoint(faults: &mut Faults, path: &str, url: &str, headers: &[Header]) {
    let is_fixed = |url: Url| url.scheme().starts_with("http") && !url.authority().contains(['{', '@']);
    faults.require(
        url.len() <= 2000 && Url::parse(url).is_ok_and(is_fixed),
        &format!("{path}.url"),
        "Give a whole address with a fixed host.",
    );
    for (path, header) in paths(&format!("{path}.headers"), headers) {
        let is_valid = header.name.parse::<reqwest::header::HeaderName>().is_ok()
            && header.value.parse::<reqwest::header::HeaderValue>().is_ok();
        faults.require(is_valid, &path, "This is not an HTTP header.");
    }
}

fn check_schema(faults: &mut Faults, path: &str, schema: &Value) {
    let is_small = schema.to_string().len() <= 50_000 && crate::runs::check_depth(schema, "").is_ok();
    let is_valid = is_small && schema["type"] == "object" && jsonschema::validator_for(schema).is_ok();
    faults.require(
        is_valid,
        &format!("{path}.parameters"),
        "Give a JSON Schema of the type `object`, of up to 50 KB, that refers to no other.",
    );
}

/// The first way in which arguments do not fit their schema.
pub fn misfit(schema: &Value, arguments: &Value) -> Option<String> {
    match jsonschema::validator_for(schema) {
        Ok(validator) => {
            validator.validate(arguments).err().map(|error| format!("{error:.300} at `{}`", error.instance_path()))
        }
        Err(error) => Some(error.to_string()),
    }
}
