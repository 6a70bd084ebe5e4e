# A cluster for the standard add-ons. See docs/how-to/addons.md. Build it with publishers.yaml as a second layer.
name: demo
os: noble
cloud_provider: external
gce:
  project: my-project
  zones: [us-central1-a, us-central1-b, us-central1-c]
  bucket: gs://my-bucket
  service_account: demo-nodes@my-project.iam.gserviceaccount.com
master:
  machine_type: e2-standard-4
  # Every controller that calls Google runs here, so the nodes' account needs no role in the project.
  service_account: demo-master@my-project.iam.gserviceaccount.com
  scopes: [cloud-platform]
pools:
  web: {size: auto, min_size: 3, max_size: 30, surge: 1}
addons:
  - storage-class.yaml
