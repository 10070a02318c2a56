$schema: https://json-schema.org/draft/2020-12/schema
description: One Visium section needs its name, and the entry of 'downloads' that is its table of spots.
type: object
additionalProperties: false
properties:
  section: {type: string, format: label}
  spots: {type: string}
  bioproject: {type: string, pattern: "^PRJ[A-Z]{2}[0-9]+$", description: Use a BioProject accession such as PRJNA858545.}
  runs: {type: array, items: {type: string}}
  fastq:
    type: array
    minItems: 1
    items:
      description: List the files of each run or lane together, as [R1, R2].
      type: array
      minItems: 2
      items: {type: string, format: path}
  counts: {type: string, format: path}
  region_column: {type: string, format: label}
  regions: {type: array, minItems: 1, items: {type: string, format: label}}
  figshare: {type: array, items: {type: integer}}
  image: {type: string, format: path}
required: [section, spots]
dependentRequired: {regions: [region_column], region_column: [regions]}
