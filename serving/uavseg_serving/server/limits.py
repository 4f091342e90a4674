"""The limits on one request, and on all requests in progress together."""

MAX_BODY_BYTES = 200_000_000
BATCH_CALL = (
    "To start the `batch` pipeline, put the image into S3 and send POST /pipeline/apis/v2beta1/runs to "
    "Kubeflow's gateway, with the body that `uavseg upload` prints."
)
"""The remedy for an image that is past these limits."""
MAX_IMAGES = 64
MAX_SIDE = 20_000
"""A long, thin image is padded to whole tiles, and so costs more than its pixels suggest."""

# Parsing JSON holds Python's interpreter lock, and with it the probes.
MAX_JSON_BYTES = 50_000_000
MAX_NUMBERS = 3_200_000
MAX_JSON_CONTAINERS = 100_000

DEFAULT_MAX_REQUESTS = 8
BYTES_IN_PROGRESS = 400_000_000
PIXELS_IN_PROGRESS = 150_000_000
LOGIT_BYTES_IN_PROGRESS = 2_000_000_000

RETRY_AFTER_SECONDS = 1
STALL_SECONDS = 10
"""How long an upload may pause or lag behind MIN_UPLOAD_RATE, and a stopping server waits for readers."""
MIN_UPLOAD_RATE = 20_000
"""In bytes a second."""
UNREAD_SECONDS = 60
"""How long a caller may leave its answer unread."""
GRPC_UPLOAD_SECONDS = 60
"""gRPC hands over only whole messages, so an upload's rate cannot be seen."""
REQUEST_SECONDS = 600
"""How long the gateway waits for an answer, and a stopping server for its last ones. Knative's maximum."""

LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 150, 600)
"""The upper bounds of the time histograms, in seconds."""

DEFAULT_CAPTURE_FRAMES = 200
MAX_CAPTURE_FRAMES = 1000
MAX_CAPTURED_BYTES = 50_000_000
"""Of one captured picture."""
CAPTURE_WAITING_FRAMES = 64
CAPTURE_WAITING_BYTES = 400_000_000
"""Past either limit on the frames in memory, those least worth labelling are dropped."""
CAPTURE_CORE_SHARE = 0.05
"""The share of one core that capture takes while requests are in progress."""
