from airflow.providers.amazon.aws.hooks.s3 import S3Hook
from airflow.providers.amazon.aws.sensors.s3 import S3KeySensor
from airflow.sdk import DAG, ObjectStoragePath, task

with DAG("storage", params={"bucket": ""}, default_args={"aws_conn_id": "store"}):

    @task
    def upload(params, ds):
        hook = S3Hook("store")
        hook.create_bucket(params["bucket"])
        hook.load_string("a,b", f"{ds}.csv", params["bucket"])
        return hook.read_key(f"{ds}.csv", params["bucket"])

    @task
    def by_path(params, ds) -> ObjectStoragePath:
        bucket = ObjectStoragePath(f"s3://store@{params['bucket']}/")
        (bucket / f"{ds}.csv").copy(bucket / "late.csv")
        return bucket / "late.csv"

    @task
    def read(path):
        return [path.read_text(), path.key, sorted(each.name for each in path.parent.iterdir())]

    where = {"bucket_name": "{{ params.bucket }}", "poke_interval": 0.1}
    found = S3KeySensor(task_id="found", bucket_key="{{ ds }}.csv", **where)
    deferred = S3KeySensor(task_id="deferred", bucket_key="late.csv", deferrable=True, **where)
    uploaded, copied = upload(), by_path()
    uploaded >> [found, deferred]
    found >> copied
    read(copied)
