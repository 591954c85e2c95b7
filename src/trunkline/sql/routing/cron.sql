-- Cron expressions: parsing them, and finding their ticks. Nothing here reads or locks a table.
-- A "wall" time is what a clock in the zone shows. When that clock is changed, some wall times
-- never occur and others occur twice.

-- Returns the number that a value in a field stands for, or raises TL002. `names` count from `low`.
create or replace function trunkline._cron_value(
    field text, given text, low integer, high integer, names text[]
) returns integer language plpgsql immutable as $$
declare
    value integer := case when given ~ '^[0-9]{1,9}$' then given::integer
                          else low - 1 + array_position(names, lower(given collate "C")) end;
begin
    if value is null or value not between low and high then
        perform trunkline._refuse(
            'cron''s ' || field,
            format('from %s to %s%s', low, high,
                   ' or ' || names[1] || ' to ' || names[cardinality(names)]),
            to_json(given)::text);
    end if;
    return value;
end $$;

-- Returns the values that one field allows, in order, or raises TL002.
create or replace function trunkline._cron_field(
    field text, given text, low integer, high integer, names text[] default null
) returns integer[] language plpgsql immutable as $$
declare
    term text;
    parts text[];
    first integer;
    last integer;
    step integer;
    allowed integer[];
begin
    foreach term in array string_to_array(given, ',') loop
        parts := regexp_match(term, e'^(?:\\*|([^-*/]+)(?:-([^-*/]+))?)(?:/([^/]+))?$');
        if parts is null then
            perform trunkline._refuse('cron''s ' || field,
                'a list of *, values and ranges, each with an optional /step',
                to_json(given)::text);
        end if;
        first := trunkline._cron_value(field, coalesce(parts[1], low::text), low, high, names);
        last := case when parts[2] is not null
                         then trunkline._cron_value(field, parts[2], low, high, names)
                     when parts[1] is null or parts[3] is not null then high
                     else first end;
        step := trunkline._cron_value(
            field || ' step', coalesce(parts[3], '1'), 1, high - low + 1, null);
        if field = 'day of week' and last = 0 and first > 0 then
            last := 7;  -- as in sat-sun
        elsif last < first then
            perform trunkline._refuse(
                'cron''s ' || field, 'a range from low to high', to_json(term)::text);
        end if;
        allowed := allowed || array(select generate_series(first, last, step));
    end loop;
    return array(select v from generate_series(low, high) v where v = any(allowed));
end $$;

-- Returns a time zone's name as the server spells it, or raises TL002. The setting also takes
-- offsets such as UTC+3, and reads their sign backwards. They all have a digit, so only such names
-- pay for pg_timezone_names, which opens every zone's file.
create or replace function trunkline._time_zone(given text) returns text
language plpgsql set timezone = 'UTC' as $$
begin
    if given !~ '[0-9]'
       or exists (select from pg_timezone_names z where lower(z.name) = lower(given)) then
        return set_config('timezone', given, true);
    end if;
    raise invalid_parameter_value;
exception when invalid_parameter_value then
    perform trunkline._refuse('time_zone', 'a zone that the server knows, such as Europe/Paris',
                              to_json(left(given, 100))::text);
end $$;

-- Returns an expression parsed, or raises TL002. The zone is one that _time_zone returned.
create or replace function trunkline._cron(expression text, time_zone text) returns trunkline.cron
language plpgsql immutable as $$
declare
    fields text[] := array(select (regexp_matches(expression, e'\\S+', 'g'))[1]);
begin
    if length(expression) > 1000 then
        perform trunkline._refuse('cron', 'at most 1000 characters long', length(expression)::text);
    elsif cardinality(fields) = 1 then
        fields := string_to_array(case lower(fields[1] collate "C")
            when '@hourly' then '0 * * * *'
            when '@daily' then '0 0 * * *'
            when '@midnight' then '0 0 * * *'
            when '@weekly' then '0 0 * * 0'
            when '@monthly' then '0 0 1 * *'
            when '@yearly' then '0 0 1 1 *'
            when '@annually' then '0 0 1 1 *'
        end, ' ');
    end if;
    if cardinality(fields) is distinct from 5 then
        perform trunkline._refuse('cron',
            'five fields (minute, hour, day of month, month, day of week) or one of @hourly, '
            '@daily, @midnight, @weekly, @monthly, @yearly and @annually',
            to_json(expression)::text);
    end if;
    return row(
        expression, time_zone,
        trunkline._cron_field('minute', fields[1], 0, 59),
        trunkline._cron_field('hour', fields[2], 0, 23),
        trunkline._cron_field('day of month', fields[3], 1, 31),
        trunkline._cron_field('month', fields[4], 1, 12,
                              '{jan,feb,mar,apr,may,jun,jul,aug,sep,oct,nov,dec}'),
        trunkline._cron_field('day of week', fields[5], 0, 7, '{sun,mon,tue,wed,thu,fri,sat}'),
        fields[3] not like '*%' and fields[5] not like '*%',
        fields[1] not like '*%' and fields[2] not like '*%')::trunkline.cron;
end $$;

-- Returns the first wall time later than `after` that matches, or null if none does by `horizon`.
create or replace function trunkline._next_wall(
    c trunkline.cron, after timestamp, horizon timestamp
) returns timestamp language plpgsql immutable as $$
declare
    day timestamp := date_trunc('day', after);
    hour integer;
    minute integer;
begin
    while day <= horizon loop
        if date_part('month', day) <> all(c.months) then
            day := date_trunc('month', day) + interval '1 month';
            continue;
        end if;
        if (date_part('day', day) = any(c.days))::integer
           + (array[date_part('dow', day), date_part('isodow', day)]::integer[]
              && c.weekdays)::integer
           >= (case when c.either_day then 1 else 2 end) then
            foreach hour in array c.hours loop
                continue when day + make_time(hour, 59, 0) <= after;
                foreach minute in array c.minutes loop
                    if day + make_time(hour, minute, 0) > after then
                        return day + make_time(hour, minute, 0);
                    end if;
                end loop;
            end loop;
        end if;
        day := day + interval '1 day';
    end loop;
    return null;
end $$;

-- Returns how far the current zone's clock is set back in the 24 hours from `since`.
create or replace function trunkline._set_back(since timestamptz) returns interval
language sql stable as $$
    select make_interval(secs => greatest(
        0, date_part('timezone', since) - date_part('timezone', since + interval '24 hours')))
$$;

-- Returns the first tick later than `after`, or raises TL002 if there is none. A fixed time ticks
-- when the clock first reaches or passes it. Any other ticks whenever the clock shows a match.
-- The zone is set for this call, because AT TIME ZONE takes a name such as CET for a fixed offset.
create or replace function trunkline._next_tick(c trunkline.cron, after timestamptz)
returns timestamptz language plpgsql set timezone = 'UTC' as $$
declare
    wall timestamp;
    horizon timestamp;
    earlier timestamptz;
    later timestamptz;
    repeat timestamptz;
begin
    perform set_config('timezone', c.time_zone, true);
    wall := after::timestamp - trunkline._set_back(after);
    horizon := wall + interval '50 years';  -- 29 February is a Sunday at least once in 40
    loop
        wall := trunkline._next_wall(c, wall, horizon);
        exit when wall is null;
        while c.fixed_time and wall::timestamptz::timestamp <> wall loop
            wall := wall + interval '1 minute';
        end loop;
        later := wall::timestamptz;  -- of two readings, PostgreSQL takes the later
        continue when later::timestamp <> wall;
        earlier := later - trunkline._set_back(later - interval '24 hours');
        if earlier::timestamp <> wall then
            earlier := later;
        end if;
        if earlier > after then
            return least(earlier, repeat);
        elsif later > after and not c.fixed_time then
            repeat := least(repeat, later);
        end if;
    end loop;
    perform trunkline._refuse('cron', 'a date and time that occurs in ' || c.time_zone,
                              to_json(c.expression) || ', which never fires');
end $$;

-- Returns the last tick up to `until`, given one that is no later. It bisects, so a gap of years
-- takes a few dozen steps.
create or replace function trunkline._last_tick(
    c trunkline.cron, tick timestamptz, until timestamptz
) returns timestamptz language plpgsql as $$
declare
    middle timestamptz;
    following timestamptz;
begin
    while trunkline._next_tick(c, tick) <= until loop
        middle := to_timestamp((date_part('epoch', tick) + date_part('epoch', until)) / 2);
        following := trunkline._next_tick(c, middle);
        if following <= until then
            tick := following;
        else
            until := middle;
        end if;
    end loop;
    return tick;
end $$;

-- Returns the first `count` ticks of an expression that are later than `after`.
create or replace function trunkline.next_ticks(
    cron text,
    time_zone text default 'UTC',
    count integer default 5,
    after timestamptz default clock_timestamp()
) returns setof timestamptz language plpgsql security definer as $$
declare
    c trunkline.cron := trunkline._cron(cron, trunkline._time_zone(time_zone));
begin
    if count is null or count not between 1 and 10000 then
        perform trunkline._refuse('count', 'from 1 to 10000', count::text);
    elsif after is null or after not between '1900-01-01 UTC' and '9000-01-01 UTC' then
        perform trunkline._refuse('after', 'a time from the year 1900 to 9000', after::text);
    end if;
    for n in 1..count loop
        after := trunkline._next_tick(c, after);
        return next after;
    end loop;
end $$;
