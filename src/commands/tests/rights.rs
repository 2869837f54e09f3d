//! Users and their rights. `rights_walk` tries every command.

use super::story::Story;
use crate::commands::{Peer, Settings};
use crate::testing::rig::settings;
use crate::users::{Directory, Listed};

const TEAMS: &str = "
    user a on nopass ~a:* &* +@all
    user b on nopass ~b:* &* +@all
    user reader on nopass %R~a:* +@all
    user writer on nopass %W~a:* +@all
    user guarded on >right ~a:* +@all
    user root on nopass ~* &* +@all
";
const NO_KEY: &str = "-NOPERM No permissions to access a key";

/// Each client in the story is logged in as the user that its name starts with.
pub(super) struct Teams {
    pub story: Story,
    users: Directory,
}

impl Teams {
    pub(super) fn new(file: &str, settings: Settings, clients: &str) -> Self {
        let users = settings.users.clone();
        users.replace(Listed::parse(file.as_bytes(), true).unwrap());
        let mut story = Story::new(settings);
        for client in clients.split_whitespace() {
            let user = client.trim_end_matches(char::is_numeric);
            story.tell(&format!("{client}: AUTH {user} x -> OK"));
        }
        Self { story, users }
    }

    fn tell(&mut self, steps: &str) {
        self.story.tell(&steps.replace("NO_KEY", NO_KEY));
    }

    /// The next step's turn puts it in force.
    fn reload(&self, from: &str, to: &str) {
        assert!(TEAMS.contains(from));
        let listed = Listed::parse(TEAMS.replace(from, to).as_bytes(), true);
        self.users.replace(listed.unwrap());
    }

    fn is_connected(&mut self, client: &str) -> bool {
        let (id, root) = (self.story.client(client), self.story.client("root"));
        let listed = self.story.rig.call(root, &format!("CLIENT LIST ID {id}"));
        !self.story.show(&listed.unwrap()).is_empty()
    }
}

fn teams(clients: &str) -> Teams {
    Teams::new(TEAMS, settings(), clients)
}

#[test]
fn the_pattern_that_allowed_the_last_request_gives_no_more_than_its_own_access() {
    teams("a reader writer").tell(
        "
        a: SET a:k v -> OK
        a: MSET a:k v b:k v -> NO_KEY
        a: DEL a:k b:k -> NO_KEY
        a: GET a -> NO_KEY
        reader: GET a:k -> v
        reader: DEL a:k -> NO_KEY
        writer: SET a:k w -> OK
        writer: SET a:k w GET -> NO_KEY
        ",
    );
}

#[test]
fn every_name_of_a_request_counts() {
    teams("a b").tell(
        "
        b: LOCK.ACQUIRE b:k o 100 -> #1
        a: LOCK.ACQUIRE a:k o 100 WAIT 5 ALSO a:l also b:k -> NO_KEY
        a: LOCK.ACQUIRE a:k also 100 ALSO also -> NO_KEY
        a: LOCK.ACQUIRE a:k also 100 ALSO a:l -> #2
        a: LOCK.RENEW a:k o 1 ALSO b:k -> NO_KEY
        a: LOCK.RELEASE a:k o ALSO b:k -> NO_KEY
        a: RENAME a:k b:new -> NO_KEY
        a: ZINTERSTORE a:z 2 a:y b:z -> NO_KEY
        a: FLUSHALL -> NO_KEY
        a: FLUSHDB -> NO_KEY
        a: BACKUP.BEGIN -> NO_KEY
        b: LOCK.CHECK b:k o -> [#1 100]
        ",
    );
}

#[test]
fn an_owner_in_del_is_not_taken_for_a_key_nor_a_key_for_an_owner() {
    let strict = Settings {
        strict_del: true,
        ..settings()
    };
    Teams::new(TEAMS, strict, "a").tell(
        "
        a: MSET a:k owner a:l owner -> OK
        a: DEL a:k IFEQ owner -> 1
        a: DEL a:l owner -> 1
        a: EVAL `return redis.pcall('del', 'a:k', 'b:k')` 0 -> -ERR ACL failure in script...
        a: MULTI -> OK
        a: DEL a:k b:k -> NO_KEY
        ",
    );
    teams("a").tell("a: DEL a:k b:k -> NO_KEY");
}

#[test]
fn a_script_has_only_its_users_rights_on_the_fast_path_too() {
    let release = "if redis.call('get', KEYS[1]) == ARGV[1] then \
        return redis.call('del', ARGV[2]) else return 0 end";
    teams("a b reader").tell(&format!(
        "
        a: SET a:k me -> OK
        b: SET b:k you -> OK
        a: EVAL `{release}` 1 b:k you b:k -> NO_KEY
        a: EVAL `{release}` 1 a:k me b:k -> -ERR ACL failure in script: No permissions...
        a: EVAL `return redis.call('keys', '*')` 0 -> [a:k]
        reader: EVAL_RO `return redis.call('get', KEYS[1])` 1 a:k -> me
        reader: EVAL `return redis.call('del', 'a:k')` 0 -> -ERR ACL failure in script...
        b: GET b:k -> you
        "
    ));
}

#[test]
fn reading_and_writing_are_separate_rights() {
    teams("reader writer").tell(
        "
        writer: LOCK.ACQUIRE a:k me 100 -> #1
        writer: LOCK.INFO a:k -> NO_KEY
        writer: LOCK.STOCK a:s SET 5 -> NO_KEY
        writer: SET a:k you GET -> NO_KEY
        writer: KEYS * -> []
        reader: LOCK.CHECK a:k me -> [#1 100]
        reader: LOCK.STOCK a:s -> nil
        reader: LOCK.RELEASE a:k me -> NO_KEY
        reader: LOCK.BREAK a:k #1 -> NO_KEY
        writer: LOCK.RELEASE a:k me -> 1
        ",
    );
}

#[test]
fn listings_show_only_what_may_be_read() {
    teams("a b root").tell(
        "
        a: SET a:old x PX 1 -> OK
        b: SET b:old x PX 1 -> OK
        +5
        b: SET b:k x -> OK
        a: SET a:k x -> OK
        a: KEYS * -> [a:k]
        a: SCAN 0 -> [0 [a:k]]
        a: LOCK.LIST 0 MATCH b:* -> [0 []]
        a: LOCK.HISTORY MATCH b:* -> []
        a: LOCK.HISTORY COUNT 1 -> [[name a:old ... user a broken_by_user nil]]
        root: LOCK.HISTORY COUNT 2 -> [[name ...] [name ...]]
        b: SUBSCRIBE __lease@0__:b:k -> [subscribe ...]
        a: PUBSUB CHANNELS -> []
        a: PUBSUB NUMSUB __lease@0__:b:k -> [__lease@0__:b:k 0]
        root: PUBSUB NUMSUB __lease@0__:b:k -> [__lease@0__:b:k 1]
        ",
    );
}

#[test]
fn notices_reach_only_those_who_may_read_the_name() {
    teams("a1 a2 b b1 reader root").tell(
        "
        root: CONFIG SET notify-keyspace-events KE$ -> OK
        a1: PSUBSCRIBE * -> [psubscribe * 1]
        a2: SUBSCRIBE __keyevent@0__:set __lease@0__:b:k -> [subscribe ...]
        a2 -> [subscribe ...]
        b1: SUBSCRIBE __keyevent@0__:set -> [subscribe ...]
        b: SET b:k x PX 5 -> OK
        b1 -> [message __keyevent@0__:set b:k]
        +10
        root: SET a:k x -> OK
        a1 -> [pmessage * __keyspace@0__:a:k set]
        a1 -> [pmessage * __keyevent@0__:set a:k]
        a2 -> [message __keyevent@0__:set a:k]
        reader: SUBSCRIBE __lease@0__:b:k -> -NOPERM No permissions to access a channel
        reader: SUBSCRIBE __lease@0__:a:k -> [subscribe ...]
        b: PUBLISH __lease@0__:a:k `broken 1` -> NO_KEY
        b: PUBLISH __holder@0__:a:k:1 `broken 1` -> NO_KEY
        b: PUBLISH __keyevent@0__:expired a:k -> NO_KEY
        ",
    );
}

#[test]
fn a_holders_channel_tells_another_team_nothing() {
    let mut teams = teams("a b b1");
    teams.tell("b: LOCK.ACQUIRE b:k o 5 -> #1");
    let token = teams.story.rig.table().last_token().0;
    teams.tell(&format!(
        "
        a: SUBSCRIBE __holder@0__:b:k:{token} -> [subscribe ...]
        b1: SUBSCRIBE __holder@0__:b:k:{token} -> [subscribe ...]
        +10
        b1 -> [message ... expired #1]
        "
    ));
}

#[test]
fn tracking_tells_only_of_names_that_may_be_read() {
    let mut teams = teams("a a1 b root");
    let [mine, theirs] = ["a1", "b"].map(|name| teams.story.client(name));
    teams.tell(&format!(
        "
        a1: SUBSCRIBE __redis__:invalidate -> [subscribe ...]
        a: CLIENT TRACKING ON REDIRECT {theirs} -> -ERR The client ID you want...
        a: CLIENT TRACKING ON REDIRECT {mine} -> OK
        a: MGET a:k a:l -> [nil nil]
        root: SET a:k x -> OK
        a1 -> [message __redis__:invalidate [a:k]]
        "
    ));
    teams.reload("a on nopass ~a:*", "a on nopass");
    teams.tell("root: SET a:l x -> OK\na1 -> [message __redis__:invalidate nil]");
}

#[test]
fn reports_name_the_user_of_each_holder_waiter_and_breaker() {
    teams("a writer root").tell(
        "
        a: LOCK.ACQUIRE a:k one 100 -> #1
        writer: LOCK.ACQUIRE a:k two 100 WAIT 50
        a: AUTH b x -> OK
        root: LOCK.INFO a:k -> [... holders [[owner one ... user a max_hold_ms nil]] \
            waiters [[... user writer]] ...]
        root: LOCK.BREAK a:k #1 -> 1
        writer -> #2
        root: LOCK.HISTORY -> [[... user a broken_by_user root]]
        ",
    );
}

#[test]
fn a_waiter_that_loses_a_right_is_refused_and_granted_nothing() {
    for (rules, refusal) in [
        ("~a:k &* +@all", NO_KEY),
        ("%R~a:* &* +@all", NO_KEY),
        ("~a:* +@all -@blocking", "-NOPERM User a has no ..."),
    ] {
        let mut teams = teams("a1 a2 writer root");
        teams.tell(
            "
            root: LOCK.ACQUIRE a:k holder 100 -> #1
            a1: LOCK.ACQUIRE a:k first 100 WAIT 500 ALSO a:l
            writer: LOCK.ACQUIRE a:k second 100 WAIT 500
            a2: BLPOP a:list 0
            ",
        );
        teams.reload("~a:* &* +@all", rules);
        teams.tell(&format!(
            "
            root: LOCK.RELEASE a:k holder -> 1
            a1 -> {refusal}
            a2 -> {refusal}
            writer -> #2
            root: RPUSH a:list item -> 1
            a1: PING -> PONG
            "
        ));
    }
}

#[test]
fn a_waiting_move_needs_to_write_its_destination_and_not_to_read_it() {
    for (rules, outcome, left) in [
        ("~a:from %W~a:to &* +@all", "item", 0),
        ("~a:from %R~a:to &* +@all", NO_KEY, 1),
    ] {
        let mut teams = teams("a1 root");
        teams.tell("a1: BLMOVE a:from a:to LEFT LEFT 0");
        teams.reload("~a:* &* +@all", rules);
        teams.tell(&format!(
            "root: RPUSH a:from item -> 1
             a1 -> {outcome}
             root: LLEN a:from -> {left}"
        ));
    }
}

#[test]
fn a_user_that_is_removed_or_turned_off_loses_its_connections_and_keeps_its_leases() {
    for line in [
        "user a off nopass",
        "user other on nopass",
        "user a on >new",
    ] {
        let mut teams = teams("a1 a2 b root");
        teams.tell(
            "
            a1: LOCK.ACQUIRE a:held me 100 -> #1
            root: LOCK.ACQUIRE a:k holder 10 -> #2
            a2: LOCK.ACQUIRE a:k me 100 WAIT 500
            stranger: PING -> -NOAUTH ...
            ",
        );
        teams.reload("user a on nopass", line);
        teams.tell("+10\nroot: KEYS * -> [a:held]");
        let open = ["a1", "a2", "b", "stranger"].map(|name| teams.is_connected(name));
        assert_eq!(open, [false, false, true, true]);
    }
}

#[test]
fn a_subscriber_that_loses_its_channel_is_closed_and_others_stay() {
    let mut teams = teams("a1 a2 a3 a4 root");
    teams.tell(
        "
        a1: SUBSCRIBE kept -> [subscribe ...]
        a2: SUBSCRIBE lost -> [subscribe ...]
        a3: PSUBSCRIBE k* -> [psubscribe ...]
        a4: SUBSCRIBE __lease@0__:a:k -> [subscribe ...]
        ",
    );
    teams.reload("a on nopass ~a:* &*", "a on nopass &kept");
    teams.tell("root: PUBLISH lost x -> 0");
    let open = ["a1", "a2", "a3", "a4"].map(|name| teams.is_connected(name));
    assert_eq!(open, [true, false, false, false]);
}

#[test]
fn a_listener_that_becomes_a_user_who_may_not_listen_is_closed() {
    let users = format!("{TEAMS} user deaf on nopass ~a:* +@all -monitor");
    for (listen, stays) in [
        ("SUBSCRIBE news", false),
        ("SSUBSCRIBE news", false),
        ("PSUBSCRIBE n*", false),
        ("MONITOR", false),
        ("SUBSCRIBE __lease@0__:b:k", false),
        ("SUBSCRIBE __lease@0__:a:k", true),
    ] {
        for change in [
            "AUTH deaf x",
            "HELLO 3 AUTH deaf x",
            "MULTI,AUTH deaf x,EXEC",
        ] {
            let mut teams = Teams::new(&users, settings(), "root root1");
            let client = teams.story.client("root1");
            for line in format!("HELLO 3,{listen},{change}").split(',') {
                let reply = teams.story.rig.call(client, line).unwrap();
                assert!(!teams.story.show(&reply).starts_with('-'), "{reply:?}");
            }
            while teams.story.rig.reply(client).is_some() {}
            teams.tell(
                "root: PUBLISH news x -> 0
                 root: SPUBLISH news x -> 0
                 root: SET b:k x -> OK
                 root: DEL b:k -> 1",
            );
            assert_eq!(teams.is_connected("root1"), stays, "{listen}, {change}");
        }
    }
}

#[test]
fn watches_and_tracking_tell_the_next_user_nothing() {
    teams("a1 a2 a3 root").tell(
        "
        a1: WATCH a:k -> OK
        a1: AUTH b x -> OK
        a1: MULTI -> OK
        a1: EXEC -> nil
        a2: WATCH a:k -> OK
        a2: AUTH reader x -> OK
        a2: MULTI -> OK
        a2: EXEC -> []
        a3: HELLO 3 -> ...
        a3: CLIENT TRACKING ON -> OK
        a3: GET a:k -> nil
        a3: AUTH b x -> OK
        a3 -> push(Invalidate, [nil])
        root: SET a:k x -> OK
        ",
    );
}

#[test]
fn a_transaction_has_the_rights_of_the_time_that_it_runs() {
    let mut teams = teams("a1 a2 b");
    teams.tell(
        "
        a1: MULTI -> OK
        a1: SET a:k x -> QUEUED
        a2: WATCH a:k -> OK
        a2: MULTI -> OK
        b: MULTI -> OK
        b: AUTH reader x -> QUEUED
        b: SET b:k x -> QUEUED
        b: EXEC -> [OK -NOPERM ACLs rules changed ...]
        ",
    );
    teams.reload("a on nopass ~a:*", "a on nopass");
    teams.tell(
        "
        a2: EXEC -> nil
        a1: EXEC -> [-NOPERM ACLs rules changed ... touch the specified keys]
        ",
    );
}

#[test]
fn acl_load_counts_from_the_next_request_of_the_same_pipeline() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, TEAMS).unwrap();
    let settings = settings();
    let (users, reloader) = (&settings.users, &settings.reloader);
    users
        .follow_users_file(file.path(), true, reloader)
        .unwrap();
    let mut teams = Teams::new(TEAMS, settings, "a");
    std::fs::write(&file, "user a oops").unwrap();
    teams.tell("a: ACL LOAD -> -ERR ...line 1: word 3 is not a rule...\na: GET a:k -> nil");
    std::fs::write(&file, "user a on nopass +@all\n").unwrap();
    let a = teams.story.client("a");
    teams.story.rig.send(a, &["ACL", "LOAD"]);
    teams.story.rig.send(a, &["GET", "a:k"]);
    teams.story.rig.turn().unwrap();
    teams.tell("a -> OK\na -> NO_KEY\na: ACL DELUSER a -> -ERR the --users-file is the only...");
}

#[test]
fn repeated_wrong_passwords_wait_and_right_ones_do_not() {
    let mut teams = teams("a");
    (0..5).for_each(|n| teams.tell(&format!("x{n}: AUTH guarded wrong -> -WRONGPASS ...")));
    teams.tell(
        "
        x: AUTH guarded wrong
        y: HELLO 3 AUTH guarded wrong
        good: AUTH guarded right -> OK
        other: AUTH nobody wrong -> -WRONGPASS ...
        +49
        +1
        x -> -WRONGPASS ...
        +50
        y -> -WRONGPASS ...
        y: GET a:k -> -NOAUTH ...
        a: MULTI -> OK
        a: AUTH guarded right -> QUEUED
        a: EXEC -> [-WRONGPASS ...]
        ",
    );
}

#[test]
fn reset_goes_back_to_the_user_of_the_certificate_or_to_none() {
    let mut teams = teams("a");
    teams.tell("a: RESET -> RESET\na: GET a:k -> -NOAUTH ...");
    let rig = &mut teams.story.rig;
    let client = rig.connect_as(Peer {
        certified: Some("guarded".into()),
        ..Peer::default()
    });
    let lines = ["ACL WHOAMI", "AUTH root x", "RESET", "ACL WHOAMI"];
    let replies = lines.map(|line| rig.call(client, line).unwrap());
    let replies = replies.map(|reply| teams.story.show(&reply));
    assert_eq!(replies, ["guarded", "OK", "RESET", "guarded"]);
}

#[test]
fn names_that_would_take_long_to_check_are_refused() {
    let patterns = String::from_iter((0..100).map(|n| format!("~*{n} ")));
    let file = format!("user a on nopass {patterns} +@all");
    let long = "k".repeat(200_000);
    Teams::new(&file, settings(), "a").tell(&format!(
        "a: GET k7 -> nil\na: GET {long}7 -> -ERR the names are too many or too long..."
    ));
}

#[test]
fn removing_default_does_not_make_its_connections_almighty() {
    let with_password = Settings {
        users: Directory::new(Some("flag")),
        ..settings()
    };
    let file = format!("{TEAMS}user default on >x ~public:* +@all");
    let mut teams = Teams::new(&file, with_password, "default root");
    teams.reload("", "");
    assert!(!teams.is_connected("default"));
}

#[test]
fn a_team_lists_and_kills_only_its_own_connections() {
    let mut teams = teams("a a1 b root");
    teams.tell(
        "
        a: CLIENT KILL USER b -> 0
        a: CLIENT KILL TYPE normal -> 1
        b: PING -> PONG
        ",
    );
    let a = teams.story.client("a");
    let listed = format!("{:?}", teams.story.rig.call(a, "CLIENT LIST"));
    assert_eq!(listed.matches("user=").count(), 1, "{listed}");
    teams.tell("root: CLIENT KILL USER b -> 1");
}

#[test]
fn a_script_finds_nothing_of_the_last_users_arguments() {
    teams("a b").tell(
        "
        b: EVAL `return #KEYS[1] + #ARGV[1]` 1 b:k owner -> 8
        a: EVAL `return {#KEYS, #ARGV, ARGV[1]}` 0 -> [0 0]
        ",
    );
}

#[test]
fn a_tie_needs_the_right_to_read_its_session_and_shows_it_only_to_those_who_have_that() {
    let users = format!("{TEAMS} user guest on nopass ~b:* %R~a:* +@all");
    let mut teams = Teams::new(&users, settings(), "a b guest guest1");
    teams.tell(
        "a: LOCK.ACQUIRE a:s p 100 -> #1
         b: LOCK.ACQUIRE b:k b 100 SESSION a:s #1 -> NO_KEY
         b: LOCK.ACQUIRE b:k b 100 SESSION also #1 -> NO_KEY
         guest: LOCK.ACQUIRE b:k g 100 SESSION a:s #1 ALSO a:k -> NO_KEY
         guest: LOCK.ACQUIRE b:k g 100 SESSION a:s #1 -> #2
         guest: LOCK.INFO b:k -> [... session a:s session_token #1...
         b: LOCK.INFO b:k -> [... session nil session_token nil...
         guest1: LOCK.ACQUIRE b:k h 100 WAIT 50 SESSION a:s #1",
    );
    teams.reload("user root", "user guest on nopass ~b:* +@all\nuser root");
    teams.tell(
        "+1
         guest1 -> NO_KEY",
    );
}
