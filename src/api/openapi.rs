//! The OpenAPI document, made from the routes and the types that they read and write.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::problem::{self, Problem};
use super::routes::{ROUTES, Route};
use crate::table::DATABASES;

pub(super) const PATH: &str = "/v1/openapi.json";

const PROBLEMS: [(&str, &str); 5] = [
    ("400", "A field is wrong, missing or unknown."),
    ("409", "The state of the lock does not allow it."),
    ("4XX", "The request was refused, and changed nothing."),
    ("503", "Nothing happened. Try again after Retry-After."),
    ("504", "The request may or may not have taken effect."),
];

pub(super) fn document() -> Value {
    let mut paths = json!({});
    for route in ROUTES {
        paths[route.path][route.method.to_lowercase()] = operation(route);
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Leasehold", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "security": [{"basic": []}, {"bearer": []}, {}],
        "components": {
            "schemas": {"Problem": written(Problem::json_schema)},
            "securitySchemes": {
                "basic": {"type": "http", "scheme": "basic"},
                "bearer": {"type": "http", "scheme": "bearer"},
            },
        },
    })
}

fn settings() -> SchemaSettings {
    SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true)
}

fn written(schema: fn(&mut SchemaGenerator) -> Schema) -> Value {
    schema(&mut settings().for_serialize().into_generator()).to_value()
}

fn operation(route: &Route) -> Value {
    let fields = (route.fields)(&mut settings().into_generator()).to_value();
    let mut operation = json!({
        "operationId": route.id,
        "summary": fields["description"],
        "responses": responses(route),
    });
    let db = json!({"type": "integer", "minimum": 0, "maximum": DATABASES - 1, "default": 0});
    let mut parameters = vec![json!({"name": "db", "in": "query", "schema": db})];
    if route.path.contains("{name}") {
        let name = json!({"type": "string", "minLength": 1});
        parameters.push(json!({"name": "name", "in": "path", "required": true, "schema": name}));
    }
    if route.method == "GET" {
        let properties = fields["properties"].as_object().into_iter().flatten();
        parameters.extend(properties.map(|(name, schema)| query_parameter(name, schema)));
    } else {
        let content = json!({"application/json": {"schema": fields}});
        operation["requestBody"] = json!({"required": true, "content": content});
    }
    operation["parameters"] = parameters.into();
    operation
}

/// Each is optional, which in a query does not mean that it can be null.
fn query_parameter(name: &str, schema: &Value) -> Value {
    let mut schema = schema.clone();
    if let Some(kind) = schema["type"].get(0).cloned() {
        schema["type"] = kind;
    }
    json!({"name": name, "in": "query", "schema": schema})
}

fn responses(route: &Route) -> Value {
    let answer = json!({"application/json": {"schema": written(route.answer)}});
    let mut responses = json!({"200": {"description": "Done.", "content": answer}});
    let content =
        json!({problem::MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}});
    for (status, description) in PROBLEMS {
        responses[status] = json!({"description": description, "content": content});
    }
    let seconds = json!({"required": true, "schema": {"type": "integer"}});
    responses["503"]["headers"] = json!({"Retry-After": seconds});
    responses
}
