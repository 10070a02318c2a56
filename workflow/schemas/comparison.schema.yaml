$schema: https://json-schema.org/draft/2020-12/schema
description: The fields of sdeflow.config.comparison.ComparisonSettings, which holds their defaults.
type: object
additionalProperties: false
properties:
  time_limit_minutes: {type: number, exclusiveMinimum: 0}
  retry_failed: {type: boolean}
  skip: {$ref: "#/$defs/names"}
  method_options: {$ref: "#/$defs/options"}
  own_methods:
    type: object
    propertyNames: {type: string, pattern: "^[A-Za-z][A-Za-z0-9_]*$", description: "A method's name may contain letters, digits and '_'."}
    additionalProperties:
      description: A user-defined method needs 'command'.
      type: object
      additionalProperties: false
      properties:
        command: {type: string}
        script: {type: string, format: path}
        environment: {type: string, format: path}
        title: {type: string, format: label}
        gpu: {type: boolean}
      required: [command]
$defs:
  names: {type: array, items: {type: string}}
  options: {type: object, additionalProperties: {type: object}}
