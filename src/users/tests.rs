use std::time::Duration;

use super::*;
use crate::reload::Reloader;

const SECRET_DIGEST: &str = "2bb80d537b1da3e38bd30361aa855686bde0eacd7162fef6a25fe97bf527a25b";

fn user(rules: &str) -> Arc<User> {
    parse(format!("user u {rules}").as_bytes())
        .unwrap()
        .remove(0)
}

fn listed(text: &str) -> Vec<String> {
    let users = parse(text.as_bytes()).unwrap();
    users.iter().map(|user| user.to_string()).collect()
}

fn loaded(text: &str, password: Option<&str>) -> Arc<Users> {
    let directory = Directory::new(password);
    directory.replace(Listed::parse(text.as_bytes(), true).unwrap());
    directory.current()
}

#[test]
fn a_file_is_read_however_it_was_saved() {
    let clean = listed("user a on >secret ~a:* +@all -@dangerous\nuser b off\n");
    assert_eq!(
        clean[0],
        format!("user a on sanitize-payload #{SECRET_DIGEST} ~a:* resetchannels +@all -@dangerous")
    );
    for text in [
        "\u{feff}user a on >secret ~a:* +@all -@dangerous\r\nuser b off",
        "user a on >secret ~a:* +@all -@dangerous\ruser b off\r",
        "# Teams\n\n \t\n  USER a\tON  >secret ~a:* +@ALL -@Dangerous \n#user c on\nuser b off\n\n",
        "user a on >secret ~a:* +@all -@dangerous # not +flushall\n\u{feff}user b off #\n",
    ] {
        assert_eq!(listed(text), clean, "{text:?}");
    }
}

#[test]
fn a_mistake_is_refused_with_its_line_and_shows_no_password() {
    let many = "~a ".repeat(1001);
    for (line, cause) in [
        ("users a on", "expected `user`"),
        ("user", "expected `user`"),
        ("  >hunter2 ~a:*", "expected `user`"),
        ("user >hunter2 on", "expected a user's name"),
        ("user first on", "first is on line 1 already"),
        ("user a on hunter2", "word 4 is not a rule"),
        ("user a on > hunter2", "word 4 has no password"),
        ("user a on \">hunter2\"", "word 4 is not a rule"),
        ("user a é", "word 3 is not a rule"),
        ("user a #hunter2", "64 hex digits"),
        ("user a <hunter2", "does not have"),
        ("user a -flushal", "names no command"),
        ("user a -@dangerus", "names no command"),
        ("user a -client|kil", "names no command"),
        ("user a +select|0", "names no command"),
        ("user a +", "names no command"),
        ("user a (+get ~b)", "selector"),
        ("user a %X~b", "%R~"),
        ("user a %R", "%R~"),
        ("user a allkeys ~b", "limits nothing"),
        ("user a &* &b", "limits nothing"),
        ("user a +@all ~a:*\u{a0}-@dangerous", "does not show"),
        ("user a >hunter2\0", "does not show"),
        (&format!("user a ~{}", "a".repeat(1025)), "too long"),
        (&format!("user a {many}"), "at most 1000 rules"),
    ] {
        let text = format!("user first\r\n\r\n{line}\r\nuser last");
        let message = parse(text.as_bytes()).err().expect(line).to_string();
        assert!(message.starts_with("line 3: "), "{message}");
        assert!(message.contains(cause), "{line}: {message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
    let mistake = parse(b"user a\nuser \xe9").err().unwrap();
    assert_eq!((mistake.line, mistake.problem.contains("UTF-8")), (2, true));
    let crowd = String::from_iter((0..10_001).map(|n| format!("user u{n}\n")));
    assert_eq!(parse(crowd.as_bytes()).err().unwrap().line, 10_001);
}

#[test]
fn later_rules_about_commands_override_earlier_ones() {
    for (rules, yes, no) in [
        ("+@all -@dangerous", "lock.acquire", "lock.break"),
        ("+@all -@dangerous", "group.status", "group.remove"),
        ("+@all -@dangerous +info", "info", "backup.begin"),
        ("+@lock -@write", "lock.history", "lock.release"),
        ("+@read", "lock.info", "lock.acquire"),
        ("+@write", "lock.renew", "lock.check"),
        ("+client -client|kill", "client|list", "client|kill"),
        ("-get +@string -set", "get", "set"),
        ("+eval", "eval", "eval_ro"),
        ("allcommands reset +ping", "ping", "get"),
        ("+@all -debug -@geo -config|rewrite -get", "set", "get"),
    ] {
        let user = user(rules);
        assert!(user.may_run_named(yes), "{rules}");
        assert!(!user.may_run_named(no), "{rules}");
    }
    assert!(user("~* &* +@all -debug").is_unrestricted);
    for rules in ["%R~* &* +@all", "~* +@all", "~* &* +@all -get"] {
        assert!(!user(rules).is_unrestricted, "{rules}");
    }
}

#[test]
fn a_key_needs_one_pattern_that_gives_all_the_access() {
    let user = user("~own:* ~one %R~r:* %W~r:w* %W~both:* %R~both:* ~*:[0-9] ~a\\*");
    let (read, write, both) = (Access::READ, Access::WRITE, Access::all());
    for (name, access, is_allowed) in [
        ("own:", both, true),
        ("own", read, false),
        ("Own:x", read, false),
        ("one", both, true),
        ("ones", read, false),
        ("r:x", read, true),
        ("r:x", write, false),
        ("r:w", write, true),
        ("r:w", both, false),
        ("both:x", both, true),
        ("any:7", both, true),
        ("any:77", Access::empty(), false),
        ("a*", both, true),
        ("ab", both, false),
        ("", Access::empty(), false),
    ] {
        let verdict = user.may_access(name.as_bytes(), access);
        assert_eq!(verdict, is_allowed, "{name} {access:?}");
    }
}

#[test]
fn a_name_that_was_cut_short_shows_only_under_a_prefix() {
    let cut = format!("a:{}:public", "x".repeat(1015));
    assert!(user("~a:*").may_read_kept(cut.as_bytes()));
    assert!(user("~*:public").may_read(cut.as_bytes()));
    assert!(!user("~*:public").may_read_kept(cut.as_bytes()));
}

#[test]
fn any_of_a_users_passwords_logs_it_in_while_it_is_on() {
    let users = loaded(
        &format!(
            "user a on >old #{} >gone <gone\nuser off off >x\nuser none on\n\
             user any on >x nopass\nuser again on nopass >x",
            SECRET_DIGEST.to_uppercase()
        ),
        None,
    );
    let verdict = |name: &str, attempt: &str| users.log_in(name.as_bytes(), attempt.as_bytes());
    for (name, attempt) in [("a", "old"), ("a", "secret"), ("any", ""), ("again", "x")] {
        assert_eq!(*verdict(name, attempt).unwrap().name, *name);
    }
    for (name, attempt) in [
        ("a", "gone"),
        ("a", SECRET_DIGEST),
        ("A", "old"),
        ("off", "x"),
        ("none", ""),
        ("again", "y"),
        ("default", ""),
    ] {
        assert!(verdict(name, attempt).is_err(), "{name} {attempt}");
    }
}

#[test]
fn default_has_the_password_unless_the_file_lists_it() {
    let admits = |users: &Users, attempt: &[u8]| users.log_in(b"default", attempt).is_ok();
    let users = loaded("user a on", Some("flag"));
    assert!(admits(&users, b"flag") && users.default_user().is_unrestricted);
    assert!(users.on_arrival(None).is_none());
    let users = loaded("user a on", None);
    assert!(!users.default_user().is_on && users.on_arrival(None).is_none());
    let users = loaded("user default on >file", Some("flag"));
    assert!(admits(&users, b"file") && !admits(&users, b"flag"));
}

#[test]
fn a_certificate_for_no_user_is_not_let_in_as_default() {
    let users = loaded("user default on nopass\nuser a on\nuser b off", None);
    let name = |certified| users.on_arrival(certified).map(|user| &*user.name);
    assert_eq!((name(None), name(Some("a"))), (Some("default"), Some("a")));
    assert_eq!([Some("b"), Some("c"), Some("")].map(name), [None; 3]);
}

#[test]
fn a_bad_file_leaves_the_users_as_they_were() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "user a on >x\n").unwrap();
    let (directory, reloader) = (Directory::new(None), Reloader::default());
    directory
        .follow_users_file(file.path(), false, &reloader)
        .unwrap();
    for (text, cause) in [
        ("", "lists no users"),
        ("user a on >y +@all", "may be half written"),
        ("user a on >x\nuser b o", "line 2"),
        ("user default on nopass", "--allow-no-password"),
        (&"#".repeat(1 << 21), "longer than"),
    ] {
        std::fs::write(&file, text).unwrap();
        let message = format!("{:#}", reloader.read_now(USERS_FILE).unwrap_err());
        assert!(message.contains(cause), "{message}");
        assert!(directory.current().log_in(b"a", b"x").is_ok());
    }
}

#[test]
fn failures_are_counted_by_host_and_user_and_then_forgotten() {
    let (mut throttle, now) = (Throttle::default(), Duration::ZERO);
    let delays = (0..13).map(|port| throttle.fail(&format!("h:{port}"), b"a", now).as_millis());
    assert_eq!(
        Vec::from_iter(delays),
        [0, 0, 0, 0, 0, 50, 100, 200, 400, 800, 1000, 1000, 1000]
    );
    assert!(throttle.fail("other:1", b"a", now).is_zero());
    assert!(throttle.fail("h:1", b"b", now).is_zero());
    let later = Duration::from_secs(60);
    assert!(throttle.fail("h:1", b"a", later).is_zero());
}
