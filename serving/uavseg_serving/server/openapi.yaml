# The two routes that read their own bodies, which FastAPI therefore cannot describe.
shared:
  - &binary {schema: {type: string, format: binary}}
  - &outputs {type: string, enum: [mask, png, overlay, view, confidence, rle, geojson, shares, verdict]}
  - &model_headers
    x-model-version: {description: The registry's version or the start of the digest, schema: {type: string}}
    x-model-digest: {description: The bundle's SHA-256 digest, schema: {type: string}}
    x-unfamiliar:
      description: Whether any image is unlike the model's training imagery. Absent if none was judged.
      schema: {type: boolean}
    x-unfamiliarity: {description: The images' highest score; above 1 is unfamiliar, schema: {type: number}}
    x-border:
      description: Present if a black or white border was left out as no-data, which `keep_borders` prevents
      schema: {type: boolean}
  - &error
    application/json:
      schema: {type: object, required: [error], properties: {error: {type: string}}}
  - &failures
    "400": {description: "The body is empty, damaged or no image, or the image does not fit the model", content: *error}
    "401": {description: The predictor has a token and the request lacks it, content: *error}
    "404": {description: No model has this name or version, content: *error}
    "408": {description: The upload stalled or was too slow, content: *error}
    "413": {description: The request or its mask is past a limit, content: *error}
    "429":
      description: The predictor is full
      headers: {Retry-After: {description: Seconds to wait, schema: {type: integer}}}
      content: *error
  - &file
    type: object
    required: [b64]
    properties: {b64: {type: string, contentEncoding: base64}, media_type: {type: string}}
  - &result
    mask: *file
    png: *file
    overlay: *file
    view: {type: object, description: What the web page draws}
    confidence: *file
    geojson: {type: object, description: A FeatureCollection}
    rle:
      type: array
      items: {type: object, required: [id, name, size, counts], description: COCO's uncompressed run lengths}
    shares:
      type: array
      items: {type: object, required: [id, name, colour, pixels, share]}
    verdict: {type: [object, "null"], required: [unfamiliar, unfamiliarity, share]}
  - &tensor
    type: object
    required: [name, datatype, shape]
    properties:
      name: {type: string}
      datatype: {enum: [BYTES, UINT8, UINT16, FP32]}
      shape: {type: array, items: {type: integer}}
      data: {type: array, items: {}, description: Files in base64 or JSON texts for BYTES; else pixels}
      parameters: {type: object, properties: {binary_data_size: {type: integer}}}

predict:
  summary: Segment an image
  parameters:
    - name: output
      in: query
      description: What to answer with. A single picture or GeoJSON is the body itself; all else comes as JSON.
      explode: false
      schema: {type: array, items: *outputs, default: [mask]}
  requestBody:
    required: true
    content:
      image/*: *binary
      multipart/form-data:
        schema:
          type: object
          required: [file]
          properties: {file: {type: string, format: binary}, output: {type: string}}
      application/json:
        schema:
          type: object
          required: [instances]
          properties:
            instances: {type: array, items: *file}
            parameters: {type: object, properties: {output: {type: string, examples: ["mask,shares"]}}}
  responses:
    <<: *failures
    "200":
      description: By default, class ids with the size of the upright image, as a palette PNG or, for a GeoTIFF, a GeoTIFF
      headers: *model_headers
      content:
        image/png: *binary
        image/tiff: *binary
        image/jpeg: *binary
        application/geo+json: {schema: {type: object}}
        application/json:
          schema:
            type: object
            required: [model_name, model_version, model_digest]
            properties:
              <<: *result
              model_name: {type: string}
              model_version: {type: string}
              model_digest: {type: string}
              unfamiliar: {type: boolean}
              unfamiliarity: {type: number}
              border: {type: boolean}
              predictions: {type: array, items: {type: object, properties: *result}}

infer:
  summary: Segment images by the v2 protocol
  parameters:
    - name: Inference-Header-Content-Length
      in: header
      description: With the binary extension, the length of the JSON that starts the body
      schema: {type: integer}
  requestBody:
    required: true
    content:
      application/octet-stream: *binary
      application/json:
        schema:
          type: object
          required: [inputs]
          properties:
            id: {type: string}
            inputs: {type: array, minItems: 1, maxItems: 1, items: *tensor}
            outputs: {type: array, items: {type: object, required: [name], properties: {name: *outputs}}}
            parameters: {type: object, properties: {binary_data_output: {type: boolean}}}
  responses:
    <<: *failures
    "200":
      description: A tensor for each output that was asked for
      headers: *model_headers
      content:
        application/octet-stream: *binary
        application/json:
          schema:
            type: object
            required: [id, model_name, model_version, outputs]
            properties:
              id: {type: string}
              model_name: {type: string}
              model_version: {type: string}
              outputs: {type: array, items: *tensor}
