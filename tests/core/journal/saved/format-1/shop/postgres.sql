SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA regnexe;
CREATE FUNCTION regnexe.append(_digest text, _app bytea, _user bytea, _session bytea, _position bigint, _records text[], _token text, _active boolean, _again boolean) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    _id bigint;
    _length bigint := _position + cardinality(_records);
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(_digest, 0));
    IF _again AND _length > _position AND _records = ARRAY(
        SELECT record FROM regnexe.sessions JOIN regnexe.records ON session = id
        WHERE digest = _digest AND position >= _position AND position < _length ORDER BY position
    ) THEN
        RETURN true;
    ELSIF _token IS NOT NULL AND NOT EXISTS (SELECT FROM regnexe.claims WHERE token = _token) THEN
        RETURN NULL;
    ELSIF _length = _position THEN
        RETURN _position = coalesce((SELECT length FROM regnexe.sessions WHERE digest = _digest), 0);
    ELSIF _position = 0 THEN
        INSERT INTO regnexe.sessions VALUES (DEFAULT, _digest, _app, _user, _session, _length, now(), _active)
        ON CONFLICT DO NOTHING RETURNING id INTO _id;
    ELSE
        UPDATE regnexe.sessions SET length = _length, updated_at = now(), active = _active
        WHERE digest = _digest AND length = _position RETURNING id INTO _id;
    END IF;
    IF _id IS NULL THEN
        RETURN false;
    END IF;
    INSERT INTO regnexe.records
    SELECT _id, _position + number - 1, record FROM unnest(_records) WITH ORDINALITY AS given (record, number);
    PERFORM pg_notify('regnexe', 'length ' || _digest || ' ' || _length);
    RETURN true;
END $$;
CREATE FUNCTION regnexe.claim(_digest text, _step bytea, _token text, _holder bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    _rival regnexe.claims;
    _abandoned text[];
    _started timestamptz := pg_postmaster_start_time();
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(_digest, 0));
    FOR _rival IN SELECT * FROM regnexe.claims WHERE digest = _digest AND (_step = '' OR step IN (_step, '')) LOOP
        IF _rival.token = _token THEN
            RETURN true;
        ELSIF _rival.holder = _holder OR (_rival.taken_at < _started AND now() < _started + interval '10 seconds') THEN
            RETURN false;
        ELSIF EXISTS (
            SELECT FROM pg_locks
            WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32) | objid::bigint = _rival.holder
        ) THEN
            RETURN false;
        END IF;
        _abandoned := _abandoned || _rival.token;
    END LOOP;
    DELETE FROM regnexe.claims WHERE token = ANY (_abandoned);
    INSERT INTO regnexe.claims VALUES (_token, _digest, _step, _holder);
    RETURN true;
END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE regnexe.claims (
    token text NOT NULL COLLATE pg_catalog."C",
    digest text NOT NULL COLLATE pg_catalog."C",
    step bytea NOT NULL,
    holder bigint NOT NULL,
    taken_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE regnexe.format (
    version integer NOT NULL
);
CREATE TABLE regnexe.records (
    session bigint NOT NULL,
    "position" integer NOT NULL,
    record text NOT NULL
);
CREATE TABLE regnexe.sessions (
    id bigint NOT NULL,
    digest text NOT NULL COLLATE pg_catalog."C",
    app_id bytea NOT NULL,
    user_id bytea NOT NULL,
    session_id bytea NOT NULL,
    length integer NOT NULL,
    updated_at timestamp with time zone NOT NULL,
    active boolean NOT NULL
);
ALTER TABLE regnexe.sessions ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME regnexe.sessions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
INSERT INTO regnexe.claims VALUES ('758efdef7645c6f6b0a20c86ac458ddb', '7d2effa1cc4e37dbb92c70e770a9999001d6d1273542f3f971eadf4d55723609', '\x', 4759172783091256548, '2026-12-26 21:36:35.501541+00');
INSERT INTO regnexe.format VALUES (1);
INSERT INTO regnexe.records VALUES (1, 0, '{"v":1,"type":"GoalSet","at":1798320990.9363356,"run":"1","task":"Refund orders 7 and 9.","nonce":"1a01a72e3e8d4e0227703bdae6789984","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (1, 1, '{"v":1,"type":"ModelRequested","at":1798320990.9505982,"run":"1","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (1, 2, '{"v":1,"type":"ModelReplied","at":1798320990.9673998,"run":"1","reply":{"parts":[{"id":"call_1_0","name":"clerk","arguments":{"task":"Refund 7 and 9."},"malformed":null,"opaque":null,"kind":"tool_call"}],"stop":"tool_calls","usage":{"input_tokens":0,"output_tokens":0,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":["clerk"]}');
INSERT INTO regnexe.records VALUES (1, 3, '{"v":1,"type":"CallStarted","at":1798320990.9778993,"call":"1.1.1","arguments":{"task":"Refund 7 and 9."},"repeatable":true}');
INSERT INTO regnexe.records VALUES (1, 4, '{"v":1,"type":"Delegated","at":1798320990.9778714,"call":"1.1.1","children":[{"task":"Refund 7 and 9.","name":"clerk","capability_id":"clerk","system_prompt":"","tools":null,"without":[],"failure_prefix":"","found":[]}],"in_order":false}');
INSERT INTO regnexe.records VALUES (1, 5, '{"v":1,"type":"ChildStarted","at":1798320990.9914389,"run":"1.1.1/1","task":"Refund 7 and 9.","call":"1.1.1"}');
INSERT INTO regnexe.records VALUES (1, 6, '{"v":1,"type":"ModelRequested","at":1798320991.0016272,"run":"1.1.1/1","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (1, 7, '{"v":1,"type":"ModelReplied","at":1798320991.007185,"run":"1.1.1/1","reply":{"parts":[{"id":"call_2_0","name":"refund","arguments":{"order":7},"malformed":null,"opaque":null,"kind":"tool_call"},{"id":"call_2_1","name":"refund","arguments":{"order":9},"malformed":null,"opaque":null,"kind":"tool_call"}],"stop":"tool_calls","usage":{"input_tokens":0,"output_tokens":0,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":["refund","refund"]}');
INSERT INTO regnexe.records VALUES (1, 8, '{"v":1,"type":"ApprovalRequested","at":1798320991.0233433,"call":"1.1.1/1.1.1","approval":"c2caca56648c9052","arguments":{"order":7},"reason":"requires_approval"}');
INSERT INTO regnexe.records VALUES (1, 9, '{"v":1,"type":"ApprovalRequested","at":1798320991.0266178,"call":"1.1.1/1.1.2","approval":"88598514d0991662","arguments":{"order":9},"reason":"requires_approval"}');
INSERT INTO regnexe.records VALUES (1, 10, '{"v":1,"type":"RunFinished","at":1798320991.0651958,"run":"1","status":"interrupted","text":""}');
INSERT INTO regnexe.records VALUES (1, 11, '{"v":1,"type":"Decided","at":1798320991.0757976,"approval":"c2caca56648c9052","verdict":"approve","text":"","arguments":null}');
INSERT INTO regnexe.records VALUES (1, 12, '{"v":1,"type":"RunResumed","at":1798320991.101673,"run":"1","terms":null}');
INSERT INTO regnexe.records VALUES (1, 13, '{"v":1,"type":"CallStarted","at":1798320991.1121416,"call":"1.1.1/1.1.1","arguments":{"order":7},"repeatable":false}');
INSERT INTO regnexe.records VALUES (1, 14, '{"v":1,"type":"CallFinished","at":1798320991.1201317,"call":"1.1.1/1.1.1","text":"\u8ba2\u5355 7 refunded","is_error":false,"found":[],"whole":false}');
INSERT INTO regnexe.records VALUES (1, 15, '{"v":1,"type":"RunFinished","at":1798320991.140621,"run":"1","status":"interrupted","text":""}');
INSERT INTO regnexe.records VALUES (2, 0, '{"v":1,"type":"GoalSet","at":1798320991.3693912,"run":"1","task":"Refund order 3.","nonce":"eccfac02ac456b4837cefa7e6022252d","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (2, 1, '{"v":1,"type":"ModelRequested","at":1798320991.4005687,"run":"1","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (2, 2, '{"v":1,"type":"ModelReplied","at":1798320991.4124012,"run":"1","reply":{"parts":[{"id":"call_1_0","name":"refund","arguments":{"order":3},"malformed":null,"opaque":null,"kind":"tool_call"}],"stop":"tool_calls","usage":{"input_tokens":0,"output_tokens":0,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":["refund"]}');
INSERT INTO regnexe.records VALUES (2, 3, '{"v":1,"type":"ApprovalRequested","at":1798320991.4199684,"call":"1.1.1","approval":"c264f9643513893b","arguments":{"order":3},"reason":"requires_approval"}');
INSERT INTO regnexe.records VALUES (2, 4, '{"v":1,"type":"RunFinished","at":1798320991.422541,"run":"1","status":"interrupted","text":""}');
INSERT INTO regnexe.records VALUES (2, 5, '{"v":1,"type":"Decided","at":1798320991.4416504,"approval":"c264f9643513893b","verdict":"reject","text":"Too late.","arguments":null}');
INSERT INTO regnexe.records VALUES (2, 6, '{"v":1,"type":"RunResumed","at":1798320991.4645627,"run":"1","terms":null}');
INSERT INTO regnexe.records VALUES (2, 7, '{"v":1,"type":"CallFinished","at":1798320991.466625,"call":"1.1.1","text":"The user rejected this call. Too late.","is_error":true,"found":[],"whole":false}');
INSERT INTO regnexe.records VALUES (2, 8, '{"v":1,"type":"ModelRequested","at":1798320991.4742038,"run":"1","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (2, 9, '{"v":1,"type":"ModelReplied","at":1798320991.4769244,"run":"1","reply":{"parts":[{"text":"Not refunded.","opaque":null,"kind":"text"}],"stop":"end","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":[]}');
INSERT INTO regnexe.records VALUES (2, 10, '{"v":1,"type":"RunFinished","at":1798320991.4886107,"run":"1","status":"completed","text":"Not refunded."}');
INSERT INTO regnexe.records VALUES (3, 0, '{"v":1,"type":"GoalSet","at":1798320991.678925,"run":"1","task":"Turn 0.","nonce":"1e64bcfcf503c6c5daba08a1c815a848","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[{"by_model":false,"text":"Earlier user."},{"by_model":true,"text":"Earlier assistant."}],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (3, 1, '{"v":1,"type":"ModelRequested","at":1798320991.7016313,"run":"1","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (3, 2, '{"v":1,"type":"ModelReplied","at":1798320991.7069612,"run":"1","reply":{"parts":[{"text":"Heard: Turn 0.","opaque":null,"kind":"text"}],"stop":"end","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":[]}');
INSERT INTO regnexe.records VALUES (3, 3, '{"v":1,"type":"RunFinished","at":1798320991.7120624,"run":"1","status":"completed","text":"Heard: Turn 0."}');
INSERT INTO regnexe.records VALUES (3, 4, '{"v":1,"type":"GoalSet","at":1798320991.7564383,"run":"2","task":"Turn 1.","nonce":"930a2bf433499c8af4fdc085b077af4c","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (3, 5, '{"v":1,"type":"ModelRequested","at":1798320991.7619963,"run":"2","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (3, 6, '{"v":1,"type":"ModelReplied","at":1798320991.767465,"run":"2","reply":{"parts":[{"text":"Heard: Turn 1.","opaque":null,"kind":"text"}],"stop":"end","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":[]}');
INSERT INTO regnexe.records VALUES (3, 7, '{"v":1,"type":"RunFinished","at":1798320991.774467,"run":"2","status":"completed","text":"Heard: Turn 1."}');
INSERT INTO regnexe.records VALUES (3, 8, '{"v":1,"type":"GoalSet","at":1798320991.7928057,"run":"3","task":"Turn 2.","nonce":"c3a9a66657bdde856782c96df1834ec4","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (3, 9, '{"v":1,"type":"ModelRequested","at":1798320991.799627,"run":"3","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (3, 11, '{"v":1,"type":"ModelRequested","at":1798320991.8138003,"run":"3","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (3, 10, '{"v":1,"type":"Compacted","at":1798320991.8059654,"run":"3","cut":4,"summary":"A summary of 92 characters.","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0}}');
INSERT INTO regnexe.records VALUES (3, 12, '{"v":1,"type":"ModelReplied","at":1798320991.8166275,"run":"3","reply":{"parts":[{"text":"Heard: Turn 2.","opaque":null,"kind":"text"}],"stop":"end","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":[]}');
INSERT INTO regnexe.records VALUES (3, 15, '{"v":1,"type":"ModelRequested","at":1798320991.839896,"run":"4","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (3, 17, '{"v":1,"type":"RunFinished","at":1798320991.851744,"run":"4","status":"completed","text":"Heard: Turn 3."}');
INSERT INTO regnexe.records VALUES (3, 18, '{"v":1,"type":"GoalSet","at":1798320991.864277,"run":"5","task":"Turn 4.","nonce":"a37950f0d99651d1e95f03f75dddc9bf","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (3, 20, '{"v":1,"type":"Compacted","at":1798320991.8722532,"run":"5","cut":5,"summary":"A summary of 156 characters.","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0}}');
INSERT INTO regnexe.records VALUES (3, 22, '{"v":1,"type":"ModelReplied","at":1798320991.8903346,"run":"5","reply":{"parts":[{"text":"Heard: Turn 4.","opaque":null,"kind":"text"}],"stop":"end","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":[]}');
INSERT INTO regnexe.records VALUES (3, 25, '{"v":1,"type":"ModelRequested","at":1798320991.912124,"run":"6","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (3, 27, '{"v":1,"type":"RunFinished","at":1798320991.9243233,"run":"6","status":"completed","text":"Heard: Turn 5."}');
INSERT INTO regnexe.records VALUES (3, 28, '{"v":1,"type":"GoalSet","at":1798320991.9343774,"run":"7","task":"Turn 6.","nonce":"a027363873808bc840bc1c5fe287fd89","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (3, 30, '{"v":1,"type":"Compacted","at":1798320991.9386947,"run":"7","cut":5,"summary":"A summary of 157 characters.","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0}}');
INSERT INTO regnexe.records VALUES (3, 32, '{"v":1,"type":"ModelReplied","at":1798320991.9470196,"run":"7","reply":{"parts":[{"text":"Heard: Turn 6.","opaque":null,"kind":"text"}],"stop":"end","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":[]}');
INSERT INTO regnexe.records VALUES (3, 35, '{"v":1,"type":"ModelRequested","at":1798320991.968785,"run":"8","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (3, 37, '{"v":1,"type":"RunFinished","at":1798320991.9843676,"run":"8","status":"completed","text":"Heard: Turn 7."}');
INSERT INTO regnexe.records VALUES (3, 13, '{"v":1,"type":"RunFinished","at":1798320991.8179939,"run":"3","status":"completed","text":"Heard: Turn 2."}');
INSERT INTO regnexe.records VALUES (3, 14, '{"v":1,"type":"GoalSet","at":1798320991.8333056,"run":"4","task":"Turn 3.","nonce":"92f86fb42380a59aa5d6f903b4fdc966","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (3, 16, '{"v":1,"type":"ModelReplied","at":1798320991.8438823,"run":"4","reply":{"parts":[{"text":"Heard: Turn 3.","opaque":null,"kind":"text"}],"stop":"end","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":[]}');
INSERT INTO regnexe.records VALUES (3, 19, '{"v":1,"type":"ModelRequested","at":1798320991.8705277,"run":"5","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (3, 21, '{"v":1,"type":"ModelRequested","at":1798320991.8781443,"run":"5","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (3, 23, '{"v":1,"type":"RunFinished","at":1798320991.8932316,"run":"5","status":"completed","text":"Heard: Turn 4."}');
INSERT INTO regnexe.records VALUES (3, 24, '{"v":1,"type":"GoalSet","at":1798320991.9086776,"run":"6","task":"Turn 5.","nonce":"9d5afe54efa5d4e81315c3a46673d20d","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (3, 26, '{"v":1,"type":"ModelReplied","at":1798320991.9140217,"run":"6","reply":{"parts":[{"text":"Heard: Turn 5.","opaque":null,"kind":"text"}],"stop":"end","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":[]}');
INSERT INTO regnexe.records VALUES (3, 29, '{"v":1,"type":"ModelRequested","at":1798320991.9369652,"run":"7","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (3, 31, '{"v":1,"type":"ModelRequested","at":1798320991.9433653,"run":"7","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (3, 33, '{"v":1,"type":"RunFinished","at":1798320991.9520206,"run":"7","status":"completed","text":"Heard: Turn 6."}');
INSERT INTO regnexe.records VALUES (3, 34, '{"v":1,"type":"GoalSet","at":1798320991.9656568,"run":"8","task":"Turn 7.","nonce":"e162cd52ea864f5a00994c8619b8cde9","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (3, 36, '{"v":1,"type":"ModelReplied","at":1798320991.9726226,"run":"8","reply":{"parts":[{"text":"Heard: Turn 7.","opaque":null,"kind":"text"}],"stop":"end","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":[]}');
INSERT INTO regnexe.records VALUES (4, 0, '{"v":1,"type":"GoalSet","at":1798320992.0980308,"run":"1","task":"Turn 0.","nonce":"a4e506b2a46866de98eab7d3f5f91d06","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[{"by_model":false,"text":"Earlier user."},{"by_model":true,"text":"Earlier assistant."}],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (4, 1, '{"v":1,"type":"ModelRequested","at":1798320992.1316288,"run":"1","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (4, 2, '{"v":1,"type":"ModelReplied","at":1798320992.144301,"run":"1","reply":{"parts":[{"text":"Heard: Turn 0.","opaque":null,"kind":"text"}],"stop":"end","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":[]}');
INSERT INTO regnexe.records VALUES (4, 3, '{"v":1,"type":"RunFinished","at":1798320992.1499174,"run":"1","status":"completed","text":"Heard: Turn 0."}');
INSERT INTO regnexe.records VALUES (4, 4, '{"v":1,"type":"GoalSet","at":1798320992.1765714,"run":"2","task":"Turn 1.","nonce":"678a8753139e6c689093d94047be1bb2","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (4, 5, '{"v":1,"type":"ModelRequested","at":1798320992.179297,"run":"2","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (4, 6, '{"v":1,"type":"ModelReplied","at":1798320992.1860235,"run":"2","reply":{"parts":[{"text":"Heard: Turn 1.","opaque":null,"kind":"text"}],"stop":"end","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":[]}');
INSERT INTO regnexe.records VALUES (4, 7, '{"v":1,"type":"RunFinished","at":1798320992.1960514,"run":"2","status":"completed","text":"Heard: Turn 1."}');
INSERT INTO regnexe.records VALUES (4, 8, '{"v":1,"type":"GoalSet","at":1798320992.2193642,"run":"3","task":"Turn 2.","nonce":"0413e1f8d59cb403d4a9a49e9f56bd41","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (4, 9, '{"v":1,"type":"Compacted","at":1798320992.2314665,"run":"3","cut":1,"summary":"","usage":{"input_tokens":0,"output_tokens":0,"cached_tokens":0}}');
INSERT INTO regnexe.records VALUES (4, 10, '{"v":1,"type":"ModelRequested","at":1798320992.24247,"run":"3","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (4, 11, '{"v":1,"type":"ModelReplied","at":1798320992.2482073,"run":"3","reply":{"parts":[{"text":"Heard: Turn 2.","opaque":null,"kind":"text"}],"stop":"end","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":[]}');
INSERT INTO regnexe.records VALUES (4, 12, '{"v":1,"type":"RunFinished","at":1798320992.2529898,"run":"3","status":"completed","text":"Heard: Turn 2."}');
INSERT INTO regnexe.records VALUES (4, 13, '{"v":1,"type":"GoalSet","at":1798320992.2748048,"run":"4","task":"Turn 3.","nonce":"c11bc526c7d79aae246b6927c444ef85","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (4, 14, '{"v":1,"type":"Compacted","at":1798320992.2816403,"run":"4","cut":3,"summary":"","usage":{"input_tokens":0,"output_tokens":0,"cached_tokens":0}}');
INSERT INTO regnexe.records VALUES (4, 15, '{"v":1,"type":"ModelRequested","at":1798320992.2889395,"run":"4","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (4, 16, '{"v":1,"type":"ModelReplied","at":1798320992.2935328,"run":"4","reply":{"parts":[{"text":"Heard: Turn 3.","opaque":null,"kind":"text"}],"stop":"end","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":[]}');
INSERT INTO regnexe.records VALUES (4, 17, '{"v":1,"type":"RunFinished","at":1798320992.2964194,"run":"4","status":"completed","text":"Heard: Turn 3."}');
INSERT INTO regnexe.records VALUES (4, 18, '{"v":1,"type":"GoalSet","at":1798320992.3094432,"run":"5","task":"Turn 4.","nonce":"8f3431768b81dfec127c8dc43a710872","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (4, 19, '{"v":1,"type":"Compacted","at":1798320992.3157067,"run":"5","cut":3,"summary":"","usage":{"input_tokens":0,"output_tokens":0,"cached_tokens":0}}');
INSERT INTO regnexe.records VALUES (4, 20, '{"v":1,"type":"ModelRequested","at":1798320992.3179278,"run":"5","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (4, 21, '{"v":1,"type":"ModelReplied","at":1798320992.3219955,"run":"5","reply":{"parts":[{"text":"Heard: Turn 4.","opaque":null,"kind":"text"}],"stop":"end","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":[]}');
INSERT INTO regnexe.records VALUES (4, 22, '{"v":1,"type":"RunFinished","at":1798320992.3252795,"run":"5","status":"completed","text":"Heard: Turn 4."}');
INSERT INTO regnexe.records VALUES (4, 24, '{"v":1,"type":"Compacted","at":1798320992.3476453,"run":"6","cut":3,"summary":"","usage":{"input_tokens":0,"output_tokens":0,"cached_tokens":0}}');
INSERT INTO regnexe.records VALUES (4, 23, '{"v":1,"type":"GoalSet","at":1798320992.340883,"run":"6","task":"Turn 5.","nonce":"5a83fdb22b3bb0e8c6bfb24ef97aceee","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (4, 25, '{"v":1,"type":"ModelRequested","at":1798320992.352978,"run":"6","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (4, 27, '{"v":1,"type":"RunFinished","at":1798320992.37169,"run":"6","status":"completed","text":"Heard: Turn 5."}');
INSERT INTO regnexe.records VALUES (4, 28, '{"v":1,"type":"GoalSet","at":1798320992.3911517,"run":"7","task":"Turn 6.","nonce":"b23afbc1219210546578830b2b71dafc","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (4, 30, '{"v":1,"type":"ModelRequested","at":1798320992.3987308,"run":"7","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (4, 32, '{"v":1,"type":"RunFinished","at":1798320992.4179175,"run":"7","status":"completed","text":"Heard: Turn 6."}');
INSERT INTO regnexe.records VALUES (4, 33, '{"v":1,"type":"GoalSet","at":1798320992.4298754,"run":"8","task":"Turn 7.","nonce":"006c87f12a45282faa0dc6ee9e4833d2","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (4, 35, '{"v":1,"type":"ModelRequested","at":1798320992.4335654,"run":"8","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (4, 37, '{"v":1,"type":"RunFinished","at":1798320992.4460435,"run":"8","status":"completed","text":"Heard: Turn 7."}');
INSERT INTO regnexe.records VALUES (4, 26, '{"v":1,"type":"ModelReplied","at":1798320992.3612912,"run":"6","reply":{"parts":[{"text":"Heard: Turn 5.","opaque":null,"kind":"text"}],"stop":"end","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":[]}');
INSERT INTO regnexe.records VALUES (4, 29, '{"v":1,"type":"Compacted","at":1798320992.3952515,"run":"7","cut":3,"summary":"","usage":{"input_tokens":0,"output_tokens":0,"cached_tokens":0}}');
INSERT INTO regnexe.records VALUES (4, 31, '{"v":1,"type":"ModelReplied","at":1798320992.404892,"run":"7","reply":{"parts":[{"text":"Heard: Turn 6.","opaque":null,"kind":"text"}],"stop":"end","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":[]}');
INSERT INTO regnexe.records VALUES (4, 34, '{"v":1,"type":"Compacted","at":1798320992.432038,"run":"8","cut":3,"summary":"","usage":{"input_tokens":0,"output_tokens":0,"cached_tokens":0}}');
INSERT INTO regnexe.records VALUES (4, 36, '{"v":1,"type":"ModelReplied","at":1798320992.4422233,"run":"8","reply":{"parts":[{"text":"Heard: Turn 7.","opaque":null,"kind":"text"}],"stop":"end","usage":{"input_tokens":10,"output_tokens":5,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":[]}');
INSERT INTO regnexe.records VALUES (5, 0, '{"v":1,"type":"GoalSet","at":1798320995.52426,"run":"1","task":"Charge order 5.","nonce":"806dcb790864929c84e7d32118eda78d","named":true,"output_schema":null,"max_result_chars":40000,"memory":"","direct":null,"earlier":[],"rules":{},"terms":null}');
INSERT INTO regnexe.records VALUES (5, 1, '{"v":1,"type":"ModelRequested","at":1798320995.5396671,"run":"1","model":"scripted","found":[]}');
INSERT INTO regnexe.records VALUES (5, 2, '{"v":1,"type":"ModelReplied","at":1798320995.564302,"run":"1","reply":{"parts":[{"id":"call_1_0","name":"charge","arguments":{"order":5},"malformed":null,"opaque":null,"kind":"tool_call"}],"stop":"tool_calls","usage":{"input_tokens":0,"output_tokens":0,"cached_tokens":0},"model":"scripted","origin":""},"capability_ids":["charge"]}');
INSERT INTO regnexe.records VALUES (5, 3, '{"v":1,"type":"CallStarted","at":1798320995.5718868,"call":"1.1.1","arguments":{"order":5},"repeatable":false}');
INSERT INTO regnexe.sessions OVERRIDING SYSTEM VALUE VALUES (1, 'bfafbe95e76a9b7d0687ae7b71657734fd30a09534c335fac055b69e777ffd23', '\x73686f70', '\x616e6e', '\x77616974696e67', 16, '2026-12-26 21:36:31.14488+00', false);
INSERT INTO regnexe.sessions OVERRIDING SYSTEM VALUE VALUES (2, '38d586d5a87b431b639f48c406360ca75facaac275958973178ed0f2c318e3c2', '\x73686f70', '\x626f62', '\x72656a6563746564', 11, '2026-12-26 21:36:31.489789+00', false);
INSERT INTO regnexe.sessions OVERRIDING SYSTEM VALUE VALUES (3, '44d02978d5d8e8e9562c8136f8c98acd47b0c49bb2e6da35ca7e535e0eb311a6', '\x73686f70', '\x616e6e', '\x73756d6d617279', 38, '2026-12-26 21:36:31.986808+00', false);
INSERT INTO regnexe.sessions OVERRIDING SYSTEM VALUE VALUES (4, '51d7e0184b40b511f30e296199fd90646009ace300893b2dec34452b4c8ed3e4', '\x73686f70', '\x616e6e', '\x77696e646f77', 38, '2026-12-26 21:36:32.446444+00', false);
INSERT INTO regnexe.sessions OVERRIDING SYSTEM VALUE VALUES (5, '7d2effa1cc4e37dbb92c70e770a9999001d6d1273542f3f971eadf4d55723609', '\x73686f70', '\x626f62', '\x63726173686564', 4, '2026-12-26 21:36:35.572477+00', true);
SELECT pg_catalog.setval('regnexe.sessions_id_seq', 5, true);
ALTER TABLE ONLY regnexe.claims
    ADD CONSTRAINT claims_pkey PRIMARY KEY (token);
ALTER TABLE ONLY regnexe.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (session, "position");
ALTER TABLE ONLY regnexe.sessions
    ADD CONSTRAINT sessions_digest_key UNIQUE (digest);
ALTER TABLE ONLY regnexe.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (id);
CREATE INDEX claims_digest_idx ON regnexe.claims USING btree (digest);
CREATE INDEX sessions_sha256_idx ON regnexe.sessions USING btree (sha256(app_id)) WHERE active;
CREATE INDEX sessions_sha256_sha2561_updated_at_idx ON regnexe.sessions USING btree (sha256(app_id), sha256(user_id), updated_at);
CREATE INDEX sessions_updated_at_idx ON regnexe.sessions USING btree (updated_at);
ALTER TABLE ONLY regnexe.records
    ADD CONSTRAINT records_session_fkey FOREIGN KEY (session) REFERENCES regnexe.sessions(id) ON DELETE CASCADE;
