-- Version 1 of the database. A released version never changes: a change is a new file.

CREATE TABLE error_ledger.lines (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    received_at timestamptz NOT NULL DEFAULT now(),
    stream text NOT NULL CHECK (stream IN ('errors', 'receipts')),
    line_id text COLLATE "C" NOT NULL,
    -- Text, because jsonb reorders keys and rejects \u0000. The columns below are copied from it, for the views.
    line text NOT NULL,
    -- error, update, alias, purge or receipt. Null for a newer format.
    kind text,
    error_id text COLLATE "C",
    ts timestamptz,
    facts jsonb NOT NULL DEFAULT '{}',
    UNIQUE (stream, line_id)
);
CREATE INDEX lines_by_error ON error_ledger.lines (error_id) WHERE error_id IS NOT NULL;
CREATE INDEX purges ON error_ledger.lines (error_id) WHERE kind = 'purge';

-- A row gets its id on insert and becomes visible on commit. If those orders differed, a reader that had passed
-- id 11 would miss a later commit of id 10. Every insert therefore holds this lock until it commits.
CREATE FUNCTION error_ledger.take_turn() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('error_ledger.lines'));
    RETURN NULL;
END $$;
CREATE TRIGGER take_turn BEFORE INSERT ON error_ledger.lines
    FOR EACH STATEMENT EXECUTE FUNCTION error_ledger.take_turn();

CREATE FUNCTION error_ledger.bar_purged() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM error_ledger.lines WHERE kind = 'purge' AND error_id = NEW.error_id) THEN
        RETURN NULL;
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER bar_purged BEFORE INSERT ON error_ledger.lines
    FOR EACH ROW WHEN (NEW.kind IS DISTINCT FROM 'purge') EXECUTE FUNCTION error_ledger.bar_purged();

-- Runs with its owner's privileges, so that a role without DELETE can still push a purge.
CREATE FUNCTION error_ledger.drop_purged() RETURNS trigger LANGUAGE plpgsql
    SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM error_ledger.lines WHERE error_id = NEW.error_id AND kind IS DISTINCT FROM 'purge';
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION error_ledger.drop_purged() FROM PUBLIC;
CREATE TRIGGER drop_purged AFTER INSERT ON error_ledger.lines
    FOR EACH ROW WHEN (NEW.kind = 'purge') EXECUTE FUNCTION error_ledger.drop_purged();

-- Merges objects. For each key, the last value wins.
CREATE AGGREGATE error_ledger.merged(jsonb) (SFUNC = jsonb_concat, STYPE = jsonb, INITCOND = '{}');

-- The ledger's fold: error lines that share a derived id are one error, and updates apply in order.
CREATE VIEW error_ledger.errors AS
WITH sighted AS (
    SELECT error_id, CASE WHEN error_id NOT LIKE 'ERR-K-%' THEN line_id END AS own_line, min(ts) AS ts,
        error_ledger.merged(jsonb_strip_nulls(facts) ORDER BY ts DESC, line_id DESC)
        || error_ledger.merged(jsonb_build_object('resolution_status', facts -> 'resolution_status') ORDER BY ts, line_id)
            FILTER (WHERE facts -> 'has_resolution' = 'true') AS facts
    FROM error_ledger.lines WHERE kind = 'error' GROUP BY 1, 2
), folded AS (
    SELECT sighted.error_id, sighted.ts, sighted.facts || (
        SELECT error_ledger.merged(facts ORDER BY (facts ->> 'seq')::numeric NULLS FIRST, ts, line_id)
        FROM error_ledger.lines
        WHERE kind = 'update' AND error_id = sighted.error_id AND coalesce(facts ->> 'of' = own_line, true)
    ) AS facts
    FROM sighted OFFSET 0  -- Keeps the planner from repeating the subquery for each column.
)
SELECT error_id, ts, facts ->> 'provider' AS provider, facts ->> 'client' AS client, facts ->> 'model' AS model,
    facts ->> 'category' AS category, facts ->> 'signal_source' AS signal_source,
    facts ->> 'resolution_status' AS resolution_status, facts ->> 'recurrence' AS recurrence,
    facts ->> 'run_id' AS run_id, facts ->> 'domain' AS domain
FROM folded WHERE facts -> 'retracted' IS DISTINCT FROM 'true';

CREATE VIEW error_ledger.errors_by_provider_day AS
SELECT date_trunc('day', ts, 'UTC') AS day, provider, count(*) AS errors,
    count(*) FILTER (WHERE signal_source = 'silent') AS silent,
    count(*) FILTER (WHERE resolution_status = 'unresolved') AS unresolved
FROM error_ledger.errors GROUP BY 1, 2;

CREATE VIEW error_ledger.errors_by_provider_category_day AS
SELECT date_trunc('day', ts, 'UTC') AS day, provider, category, count(*) AS errors
FROM error_ledger.errors GROUP BY 1, 2, 3;

CREATE VIEW error_ledger.runs_by_provider_day AS
SELECT date_trunc('day', ts, 'UTC') AS day, facts ->> 'provider' AS provider, count(*) AS runs,
    count(*) FILTER (WHERE facts ->> 'outcome' = 'failed') AS failed,
    count(*) FILTER (WHERE facts ->> 'outcome' = 'failed') / count(*)::float AS failure_rate
FROM error_ledger.lines WHERE kind = 'receipt' AND facts ->> 'outcome' IN ('ok', 'failed') GROUP BY 1, 2;
