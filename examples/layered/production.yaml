# Mappings merge, other values replace, and null takes a key away.
name: production
log_level: null

gce:
  project: my-production
  bucket: gs://my-production/releases

master:
  machine_type: e2-standard-4

pools:
  default:
    size: 12
    update_batch: 3
    labels: {environment: production}
  experiments: null
