-- Proof of who is calling: the role, the server process and the statement's time. A value can be made
-- or changed only while that role is current_user. See callers.sql.
create domain trunkline.caller as bigint[]
constraint is_current_user check (pg_get_userbyid(value[1]::oid) = current_user is true);
grant usage on domain trunkline.caller to public;

-- What a receive returns.
create type trunkline.delivery as (
    id bigint,
    receipt bigint,
    attempt integer,
    body json,
    headers jsonb,
    key text,
    priority smallint,
    sent_at timestamptz,
    leased_until timestamptz,
    lapses integer
);

-- A live message, as the engine hands it to its public functions and to the facades.
create type trunkline.entry as (
    id bigint,
    receipt bigint,
    first_receipt bigint,
    sent_at timestamptz,
    available_at timestamptz,
    leased_until timestamptz,
    attempt integer,
    lapses integer,
    priority smallint,
    run_position smallint,
    body json,
    body_jsonb jsonb,
    headers jsonb,
    key text collate "C"
);

-- How messages are sent. Each array has a value or null for each message. See _send_options.
create type trunkline.send_options as (
    delay interval,
    deliver_at timestamptz,
    ttl interval,
    dedupe_for interval,  -- takes each dedupe key for this long, whatever becomes of its message
    priority integer,
    replace boolean,
    headers jsonb,
    headers_each jsonb[],
    keys text[],
    dedupes text[],
    priorities smallint[]
);

-- What a claim asks for. See _claim_options.
create type trunkline.claim_options as (
    lease interval,  -- null leaves the messages as they are, for a claim that removes them
    max_bytes bigint,
    wanted integer,
    per_key integer,
    interleave boolean,
    remove boolean,
    consumer text,
    body_contains jsonb,
    headers_contain jsonb
);
