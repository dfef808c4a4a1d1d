from airflow.partition_mappers.base import PartitionMapper
from airflow.plugins_manager import AirflowPlugin


class LastPart(PartitionMapper):
    def to_downstream(self, key):
        return key.rpartition("::")[2]


class ShopMappers(AirflowPlugin):
    name = "shop_mappers"
    partition_mappers = [LastPart]
