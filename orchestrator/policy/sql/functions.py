"""Which functions only compute. Any other may be the user's own, and a function can write."""

from functools import cache

from sqlglot import Dialect

from orchestrator.policy.sql.parsing import DIALECTS
from orchestrator.policy.verbs import vocabulary

_ACTING = vocabulary(
    """nextval setval sleep benchmark load_file load_extension readfile writefile glob openrowset opendatasource
    openquery query query_table getenv get_lock file url s3 remote executable predict generate_text generate_embedding
    identifier to_file eval edit last_insert_id"""
)
_ACTING_FAMILIES = ("read_", "ai_", "ml_", "system$", "pg_sleep")
_PURE = vocabulary(
    """age now date time datetime julianday unixepoch strftime timediff typeof total printf quote hex unhex zeroblob
    randomblob likely unlikely changes total_changes sqlite_version version database schema user current_schemas
    current_setting clock_timestamp statement_timestamp transaction_timestamp timezone isfinite make_date make_time
    make_timestamp make_timestamptz to_timestamp to_json to_jsonb row_to_json array_to_json array_to_string
    array_length array_upper array_lower array_ndims array_dims array_positions cardinality string_to_array
    generate_subscripts every num_nulls num_nonnulls octet_length btrim quote_ident quote_literal quote_nullable
    convert_from convert_to encode decode digest gcd lcm scale trunc div mod format_type obj_description
    col_description shobj_description to_regclass to_regtype to_tsvector to_tsquery plainto_tsquery phraseto_tsquery
    websearch_to_tsquery setweight similarity word_similarity unaccent host masklen inet_server_addr inet_server_port
    inet_client_addr inet_aton inet_ntoa enum_range pg_typeof pg_size_pretty pg_backend_pid pg_is_in_recovery
    pg_postmaster_start_time pg_blocking_pids pg_encoding_to_char field find_in_set elt strcmp crc32 adddate subdate
    addtime subtime makedate weekday yearweek sec_to_time time_to_sec time_format timestampadd unix_timestamp
    from_unixtime curdate curtime sysdate mid isnull isnumeric isdate getutcdate sysutcdatetime datalength patindex
    quotename object_id object_name schema_name db_name db_id col_name type_name serverproperty string_split choose
    bm25 highlight snippet row duckdb_tables duckdb_columns duckdb_views duckdb_schemas duckdb_indexes
    duckdb_constraints duckdb_databases tsrange tstzrange daterange int4range int8range numrange isempty point
    st_x st_y st_astext st_asgeojson st_area st_length st_contains st_within st_dwithin st_intersects st_transform
    st_setsrid st_makepoint st_geomfromtext st_centroid st_buffer"""
)
_PURE_FAMILIES = ("json_", "jsonb_", "regexp_", "pg_get_", "justify_", "ts_rank", "ts_headline", "pragma_table_")
READING_PRAGMAS = vocabulary(
    """table_info table_xinfo table_list index_list index_info index_xinfo foreign_key_list foreign_key_check
    integrity_check quick_check database_list collation_list function_list module_list pragma_list compile_options
    show_tables show_tables_expanded database_size storage_info show version"""
)
"""These read whatever their argument."""
SETTING_PRAGMAS = vocabulary(
    """foreign_keys journal_mode user_version schema_version application_id page_count page_size freelist_count
    encoding auto_vacuum cache_size synchronous busy_timeout data_version locking_mode query_only temp_store"""
)
"""These read when they have none."""


def acts(name: str) -> bool:
    """Whether it is known to do more than compute, or to reach files."""
    return name in _ACTING or name.startswith(_ACTING_FAMILIES)


def is_pure(name: str) -> bool:
    catalog = name.startswith(("pg_", "has_")) and name.endswith(("_size", "_is_visible", "_privilege"))
    pragma = name.startswith("pragma_") and name.removeprefix("pragma_") in READING_PRAGMAS | SETTING_PRAGMAS
    return not acts(name) and (
        name in _PURE or name.startswith(_PURE_FAMILIES) or catalog or pragma or name in _known()
    )


@cache
def _known() -> frozenset[str]:
    """The built-in functions that sqlglot knows, and the keywords and types that a bracket can follow."""
    names: set[str] = {"by", "cast", "group", "over", "filter", "sets", "materialized"}
    for dialect in map(Dialect.get_or_raise, DIALECTS):
        parser = dialect.parser_class
        names.update(parser.FUNCTIONS, parser.FUNCTION_PARSERS, dialect.tokenizer_class.KEYWORDS)
    return frozenset(map(str.lower, names)) - vocabulary("execute call refresh commit rollback copy kill load merge")
