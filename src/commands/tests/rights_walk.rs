//! Walks the command table, so that a new command cannot forget a name.
//!
//! A user who may run every command puts another team's keys in each place of each request. That
//! team's keys must not change. And the replies must be the same on a second server, where those
//! keys have other names. Neither check knows what the command's row says of its keys.

use super::rights::Teams;
use crate::commands::{ClientId, Mode, dispatch, list};
use crate::testing::rig::settings;
use crate::users::Categories;

const USERS: &str = "user a on nopass ~a:* &a:* +@all\nuser root on nopass ~* &* +@all";

/// A request for each command that works on team a's keys, with every option that takes a name.
pub(super) const SAMPLES: &str = "
    lock.acquire a:new o 100 maxhold 200 also a:new2,
    lock.acquire a:new o 100 also a:new2, lock.renew a:lease o 5 also a:new,
    lock.release a:lease o also a:new, lock.check a:lease o, lock.stock a:stock,
    lock.stock a:stock add 1, lock.commit a:stock o, lock.break a:lease 1 reason r,
    lock.info a:lease, lock.list 0 match * count 100, lock.history match *,
    lock.observe a:string 0 wait 1, lock.deadlocks count 5,
    lock.history breaks, lock.blocked match *, lock.list 0 owner * address * count 100,
    set a:string v, set a:string v get, setnx a:new v, setex a:string 5 v, psetex a:string 5 v,
    getset a:string v, mset a:string v a:new v, msetnx a:new v a:new2 v, get a:string,
    mget a:string a:new, getdel a:string, getex a:string persist, getrange a:string 0 9,
    strlen a:string, incr a:string, decr a:string, incrby a:string 2, decrby a:string 2,
    incrbyfloat a:string 0.5,
    del a:string a:new a:new2, del a:string ifeq 1, delex a:string ifeq 1, delifeq a:string 1,
    unlink a:string a:new, exists a:string a:new, type a:string, rename a:string a:new, keys *,
    scan 0 match * count 100, expire a:string 5, pexpire a:string 5, expireat a:string 5,
    pexpireat a:string 5, persist a:string, ttl a:string, pttl a:string, expiretime a:hash,
    pexpiretime a:hash,
    hset a:hash f 2, hmset a:hash f 2, hsetnx a:hash g 2, hincrby a:hash f 2, hdel a:hash f,
    hget a:hash f, hmget a:hash f, hexists a:hash f, hlen a:hash, hkeys a:hash, hvals a:hash,
    hgetall a:hash, hscan a:hash 0, hincrbyfloat a:hash f 0.5, hstrlen a:hash f,
    hexpire a:hash 5 fields 1 f, hpexpire a:hash 5 fields 1 f, hexpireat a:hash 5 fields 1 f,
    hpexpireat a:hash 5 fields 1 f, hpersist a:hash fields 1 f, httl a:hash fields 1 f,
    hpttl a:hash fields 1 f, hexpiretime a:hash fields 1 f, hpexpiretime a:hash fields 1 f,
    hsetex a:hash px 5 fields 1 f 2, hgetex a:hash px 5 fields 1 f, hgetdel a:hash fields 1 f,
    lpush a:list m, rpush a:list m, lpop a:list, rpop a:list, blpop a:new a:list 1,
    brpop a:new a:list 1, lrem a:list 0 m, ltrim a:list 5 6, llen a:list, lindex a:list 0,
    lrange a:list 0 9, lpushx a:list m, rpushx a:list m, lpos a:list m, lmpop 2 a:new a:list left,
    blmpop 1 2 a:new a:list left, lmove a:list a:new left left, blmove a:list a:new left left 1,
    rpoplpush a:list a:new, brpoplpush a:list a:new 1,
    sadd a:set n, srem a:set m, sismember a:set m, scard a:set, smembers a:set, sscan a:set 0,
    smismember a:set m, smove a:set a:new m,
    zadd a:zset 2 n, zincrby a:zset 2 m, zrem a:zset m, zscore a:zset m, zrank a:zset m,
    zcard a:zset, zinterstore a:new 2 a:zset a:set, zrange a:zset 0 9, zrevrange a:zset 0 9,
    zrangebyscore a:zset 0 9, zcount a:zset 0 9, zremrangebyscore a:zset 0 9,
    zremrangebyrank a:zset 0 9, zpopmin a:zset, zpopmax a:zset, zmscore a:zset m, zrevrank a:zset m,
    zscan a:zset 0, zrevrangebyscore a:zset 9 0, zrangebylex a:zset - +, zrevrangebylex a:zset + -,
    zlexcount a:zset - +, zremrangebylex a:zset - +, bzpopmin a:new a:zset 1,
    bzpopmax a:new a:zset 1, zmpop 2 a:new a:zset min, bzmpop 1 2 a:new a:zset min,
    multi, watch a:string a:new, unwatch,
    eval return(redis.call('del',KEYS[1],ARGV[1])) 1 a:string a:new,
    eval_ro return(redis.call('mget',KEYS[1],ARGV[1])) 1 a:string a:new,
    script load return, script exists 0, script flush, script help,
    subscribe a:1 a:2, psubscribe a:*, unsubscribe a:1, punsubscribe a:*, publish a:1 m,
    ssubscribe a:1 a:2, sunsubscribe a:1, spublish a:1 m, pubsub shardchannels *,
    pubsub shardnumsub a:1, command list filterby pattern g*, command getkeys get a:string,
    command getkeysandflags get a:string,
    pubsub channels *, pubsub numsub a:1, pubsub numpat, pubsub help,
    auth a x, ping m, echo m, select 0, reset, quit, client id, client setname n, client getname,
    client setinfo lib-name n, client info, client list type master, client kill id 9999999,
    client tracking on, client help, dbsize, role, wait 0 0, config get port,
    config set notify-keyspace-events A, config help, command, command count, command info get,
    command docs get, command help, acl whoami, acl users, acl list, acl getuser a, acl cat,
    acl dryrun a get a:string, acl log reset, acl help, hello 2 auth a x setname n, time,
    slowlog get 5, slowlog len, slowlog reset, slowlog help, latency latest, latency history turn,
    latency reset, latency help, monitor, config resetstat,
    info keyspace, acl genpass
";

/// Those that fail here even so, as they need another server or state, or every key.
const FAILING_SAMPLES: &str = "
    exec, discard, evalsha 0 1 a:string, evalsha_ro 0 1 a:string, client caching yes, flushdb,
    flushall, bgsave, backup.begin, backup.read 0, acl load, acl setuser a on,
    acl deluser a, acl save, group.status, group.init, group.add d h:1, group.remove d,
    group.transfer d, cluster meet, cluster info, cluster slots, cluster shards, cluster nodes,
    cluster myid, cluster myshardid, cluster keyslot a:string, cluster replicas 0, cluster slaves 0,
    cluster help, readonly, readwrite, asking, lock.acquire a:new o 100 session a:string 1
";

/// Their replies differ from one server to the next, whatever keys it has.
const UNSTEADY: [&str; 2] = ["acl|genpass", "time"];

pub(super) const KINDS: [(&str, &str); 7] = [
    ("string", "set @ 1 px 60000"),
    ("hash", "hset @ f 1"),
    ("list", "rpush @ m"),
    ("set", "sadd @ m"),
    ("zset", "zadd @ 1 m"),
    ("lease", "lock.acquire @ o 60000 shared"),
    ("stock", "lock.stock @ set 5"),
];

pub(super) fn samples(text: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    let lines = text.split(", ").flat_map(|part| part.split(",\n"));
    lines.map(|line| line.split_whitespace().collect())
}

fn keys_of(team: &str) -> String {
    KINDS.map(|(kind, _)| format!("{team}:{kind}")).join(" ")
}

fn command_of(words: &[&str]) -> &'static list::Command {
    let words = Vec::from_iter(words.iter().map(|word| word.as_bytes()));
    let resolve = |mode| dispatch::resolve(&words, mode);
    resolve(Mode::Cluster)
        .or(resolve(Mode::Standalone))
        .unwrap()
}

#[derive(Clone, Copy, Debug)]
enum Route {
    Direct,
    Transaction,
    Script,
}

struct Server {
    teams: Teams,
    root: ClientId,
    /// Watches the other team's keys, and listens on its channels.
    guards: [ClientId; 2],
    /// Team a's keys are as the samples expect them.
    is_fresh: bool,
}

impl Server {
    fn new(other_team: &str) -> Self {
        let mut teams = Teams::new(USERS, settings(), "root root1 root2");
        let [root, guards @ ..] = ["root", "root1", "root2"].map(|it| teams.story.client(it));
        let mut server = Self {
            teams,
            root,
            guards,
            is_fresh: false,
        };
        server.fill(other_team);
        server.watch(other_team);
        for subscribe in ["subscribe", "ssubscribe"] {
            server.call(guards[1], &format!("{subscribe} {}", keys_of(other_team)));
        }
        server
    }

    fn watch(&mut self, team: &str) {
        self.call(self.guards[0], &format!("watch {}", keys_of(team)));
    }

    fn call(&mut self, client: ClientId, line: &str) -> String {
        let story = &mut self.teams.story;
        let first = story.rig.call(client, line);
        let rest = Vec::from_iter(std::iter::from_fn(|| story.rig.reply(client)));
        String::from_iter(first.iter().chain(&rest).map(|reply| story.show(reply)))
    }

    fn fill(&mut self, team: &str) {
        for (kind, line) in KINDS {
            self.call(self.root, &line.replace('@', &format!("{team}:{kind}")));
        }
    }

    fn attempt(&mut self, words: &[&str], route: Route) -> String {
        if !self.is_fresh {
            self.call(self.root, &format!("unlink a:new a:new2 {}", keys_of("a")));
            self.fill("a");
        }
        let (client, line) = (self.teams.story.rig.connect(), words.join(" "));
        self.call(client, "auth a x");
        let reply = match route {
            Route::Direct => self.call(client, &line),
            Route::Transaction => ["multi", &line, "exec"]
                .map(|line| self.call(client, line))
                .concat(),
            Route::Script => {
                let line = format!("eval return(redis.call(unpack(ARGV))) 0 {line}");
                self.call(client, &line)
            }
        };
        self.teams.story.rig.disconnect(client);
        let categories = command_of(words).categories;
        self.is_fresh = reply.contains("No permissions")
            || !categories.intersects(Categories::WRITE | Categories::SCRIPTING);
        reply
    }

    fn assert_untouched(&mut self, by: &str) {
        let rig = &mut self.teams.story.rig;
        assert_eq!(rig.reply(self.guards[1]), None, "{by} reached a channel");
        self.call(self.guards[0], "multi");
        assert_eq!(
            self.call(self.guards[0], "exec"),
            "[]",
            "{by} changed a key"
        );
    }
}

#[test]
fn every_command_has_a_sample_with_each_option_that_takes_a_name() {
    let all = Vec::from_iter(samples(SAMPLES).chain(samples(FAILING_SAMPLES)));
    for (_, command) in list::all() {
        let is_its = |words: &&Vec<&str>| command_of(words).name == command.name;
        let words = Vec::from_iter(all.iter().filter(is_its).flatten());
        assert!(!words.is_empty(), "{} needs a sample", command.name);
        let syntax = command.syntax.split(|it: char| "[]<>|. ".contains(it));
        for pair in Vec::from_iter(syntax).windows(2) {
            let is_option = pair[0].starts_with(|it: char| it.is_ascii_uppercase());
            if is_option && ["key", "name", "channel"].contains(&pair[1]) {
                let is_tried = words.iter().any(|it| it.eq_ignore_ascii_case(pair[0]));
                assert!(is_tried, "a sample of {} needs {}", command.name, pair[0]);
            }
        }
    }
}

#[test]
fn a_team_may_do_all_of_it_with_its_own_keys() {
    let mut server = Server::new("b");
    for words in samples(SAMPLES) {
        let reply = server.attempt(&words, Route::Direct);
        let is_error = reply.starts_with('-') && reply.parse::<i64>().is_err();
        assert!(!is_error, "{words:?} got {reply}");
    }
}

#[test]
fn no_command_reads_or_changes_another_teams_keys() {
    let theirs = KINDS.map(|(kind, _)| format!("b:{kind}"));
    let mut servers = ["b", "c"].map(Server::new);
    for words in samples(SAMPLES).chain(samples(FAILING_SAMPLES)) {
        let command = command_of(&words);
        let mut compare = |request: &[&str], route| {
            let [here, there] = servers.each_mut().map(|it| it.attempt(request, route));
            let is_same = here == there || UNSTEADY.contains(&command.name);
            assert!(is_same, "{request:?} by {route:?}: {here} or {there}");
        };
        compare(&words, Route::Direct);
        compare(&words, Route::Script);
        for place in command.name_words..words.len() {
            for name in &theirs {
                let mut request = words.clone();
                request[place] = name;
                compare(&request, Route::Direct);
                // For speed, the other routes get only the type that the sample has there.
                let kind = words[place].replace("new2", "new").replace("new", "string");
                if kind.get(1..) == name.get(1..) {
                    compare(&request, Route::Transaction);
                    compare(&request, Route::Script);
                }
            }
        }
        servers[0].assert_untouched(command.name);
        servers[0].watch("b");
    }
}

#[test]
fn every_command_is_refused_to_a_user_without_it_except_those_that_log_in() {
    for words in samples(SAMPLES).chain(samples(FAILING_SAMPLES)) {
        let name = command_of(&words).name;
        let file = format!("user a on nopass ~* &* +@all -{name}");
        let mut settings = settings();
        if name.starts_with("cluster|") {
            settings.mode = Mode::Cluster;
        }
        let mut story = Teams::new(&file, settings, "a").story;
        let client = story.client("a");
        let reply = story.rig.call(client, &words.join(" "));
        let is_refused = reply.is_some_and(|reply| story.show(&reply).contains("NOPERM User a"));
        let logs_in = ["auth", "hello", "reset", "quit"].contains(&name);
        assert_eq!(is_refused, !logs_in, "{name}");
    }
}

#[test]
fn getkeys_finds_the_keys_of_every_sample() {
    let mut server = Server::new("b");
    for words in samples(SAMPLES) {
        let (command, line) = (command_of(&words), words.join(" "));
        let mut keys = Vec::from_iter(words.iter().copied().filter(|it| it.starts_with("a:")));
        match command.name {
            // What follows their one key is an argument.
            "eval" | "eval_ro" => keys.truncate(1),
            "watch" => {}
            _ if command
                .categories
                .intersects(Categories::READ | Categories::WRITE) => {}
            _ => keys.clear(),
        }
        let found = server.call(server.root, &format!("command getkeys {line}"));
        match keys.is_empty() {
            true => assert!(found.contains("has no key arguments"), "{line}: {found}"),
            false => assert_eq!(found, format!("[{}]", keys.join(" ")), "{line}"),
        }
    }
}
