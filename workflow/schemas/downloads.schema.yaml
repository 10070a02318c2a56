$schema: https://json-schema.org/draft/2020-12/schema
description: Files to fetch, by a name of letters, digits and '_'.
type: object
propertyNames: {pattern: ^\w+$}
additionalProperties:
  type: object
  additionalProperties: false
  properties:
    url: {type: string, pattern: "^https?://", description: "Set an http or https URL, or use 'path'."}
    file:
      description: The file's name within the resources directory.
      type: string
      pattern: ^(\w[\w.-]*/)*\w[\w.-]*$
    checksum:
      description: Write sha256:DIGEST, md5:DIGEST or none.
      type: string
      pattern: ^(sha256:[0-9a-fA-F]{64}|md5:[0-9a-fA-F]{32}|none)$
    bytes: {type: integer, minimum: 1}
    path: {type: string, format: path}
