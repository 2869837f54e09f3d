//! The native path against the interpreter.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::*;
use crate::script::native::COMMANDS;

/// Spellings that must run natively. Spaces part the tokens.
const SHAPES: [&str; 16] = [
    "if GET == ARGV [ 1 ] then return ACT else return 0 end",
    "if ( ARGV [ 1 ] == GET ) then ACT ; return 1 ; end ; return - 1 ;",
    "if GET == ARGV [ 1 ] then return ACT end",
    "if GET ~= ARGV [ 1 ] then return false else ACT return true end",
    "return GET == ARGV [ 1 ] and ACT or 0",
    "local held = GET if held == ARGV [ 1 ] then ACT end",
    "local held = GET if not held or held ~= ARGV [ 1 ] then return ; end ACT return 'done'",
    "local held = GET if held and held == ARGV [ 1 ] then return ACT end return nil",
    "--[==[note\n]==] local held = GET --note\n if held ~= ARGV [ 1 ] then return 2 end return ACT",
    "local held , other = ARGV [ 1 ] , GET if not ( other ~= held ) then return ACT end return other",
    "local other = 0 if GET == ARGV [ 1 ] then ACT other = 1 end return other",
    "local held = GET if held == false then return redis . status_reply ( 'OK' ) \
     elseif held ~= ARGV [ 1 ] then return redis . error_reply ( 'taken' ) else return ACT end",
    "local other = 0 for _ , held in ipairs ( KEYS ) do \
     if redis . call ( 'get' , held ) == ARGV [ 1 ] then ACT other = other + 1 end end return other",
    "for other , held in ipairs ( KEYS ) do \
     if redis . call ( 'get' , KEYS [ other ] ) ~= ARGV [ 1 ] then return other - 1 end end \
     ACT return # KEYS",
    "if GET == ARGV [ 1 ] and tonumber ( ARGV [ 2 ] ) > 0 then return ACT end return 0",
    "local held = GET if held == ARGV [ 1 ] then local held = ACT end return held",
];
const GETS: [&str; 3] = [
    "call ( 'get' , KEYS [ 1 ] )",
    "call ( \"GET\" , KEYS [ 1 ] )",
    "pcall ( 'get' , KEYS [ 1 ] )",
];
const ACTIONS: [&str; 5] = [
    "call ( 'del' , KEYS [ 1 ] )",
    "pcall ( \"UnLink\" , KEYS [ 1 ] )",
    "call ( 'PEXPIRE' , KEYS [ 1 ] , ARGV [ 2 ] )",
    "pcall ( 'expire' , KEYS [ 1 ] , ARGV [ 2 ] + 1 )",
    "call ( 'set' , KEYS [ 1 ] , ARGV [ 1 ] , 'px' , 500 , 'xx' )",
];

/// Each line holds tokens that can often stand for one another. Bars part them.
const SWAPS: [&str; 10] = [
    "==|~=|<|<=|>|>=|..|+|-|*|^|and|or",
    "not||-|#",
    "call|pcall|status_reply|error_reply|sha1hex|setresp",
    "0|1|2|3|01|1.5|1.|1e1|0x1|1_0|9007199254740992|9007199254740993|'1'|nil|true|false|held|...",
    "KEYS|ARGV|held|redis|other|ipairs|pairs|tonumber|tostring|arg|continue|type|_",
    "'get'|'del'|'OK'|'ok'|'g\\101t'|[[get]]|`get`|ARGV [ 1 ]|''|'\0'|'\"'|'--'",
    "return||else|end|;|break|do|local held =|held =|--|--[=[|--\r|\0|\x0b",
    "=|+=|-=|: any =|, other =",
    ")|) . ok|) [ 1 ]|) ( )|) 'x'|) :: any|, 16 )",
    "local|",
];

const TEXTS: [&[u8]; 16] = [
    b"",
    b"0",
    b"-0",
    b"+2",
    b"-3",
    b"007",
    b" 1",
    b"1\0",
    b"1.5",
    b"1e3",
    b"0x10",
    b"nan",
    b"\xff",
    b"9007199254740992",
    b"-9007199254740993",
    &[b'1'; 2000],
];

fn spell(shape: &str, get: &str, action: &str) -> String {
    (shape.replace("ACT", &format!("redis . {action}"))).replacen(
        " GET ",
        &format!(" redis . {get} "),
        1,
    )
}

struct Generator(Pcg64);

impl Generator {
    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items.choose(&mut self.0).unwrap().clone()
    }

    fn spelling(&mut self) -> String {
        spell(self.pick(&SHAPES), self.pick(&GETS), self.pick(&ACTIONS))
    }

    /// Any script of the accepted grammar, sensible or not.
    fn program(&mut self) -> String {
        let [held, other] = [(); 2].map(|()| self.pick(&["1", "ARGV [ 1 ]", "ARGV [ 2 ]"]));
        let (body, last) = (self.block(2), self.value(2));
        format!("local held , other = {held} , {other} {body} return {last}")
    }

    fn block(&mut self, depth: u8) -> String {
        let count = self.0.random_range(0..3);
        String::from_iter((0..count).map(|_| self.statement(depth) + " "))
    }

    fn statement(&mut self, depth: u8) -> String {
        let (name, value) = (self.pick(&["held", "other"]), self.value(2));
        match self.0.random_range(0..if depth == 0 { 5 } else { 8 }) {
            0 => format!("local {name} = {value}"),
            1 => format!("local other , held = {value} , {name}"),
            2 => format!("{name} = {value}"),
            3 => format!("redis . call ( 'del' , {name} )"),
            4 => format!("if {value} then return {name} end"),
            5 => format!(
                "for other , {name} in ipairs ( KEYS ) do {} end",
                self.block(depth - 1)
            ),
            _ => {
                let [a, b, c] = [(); 3].map(|()| self.block(depth - 1));
                format!("if {value} then {a} elseif {name} then {b} else {c} end")
            }
        }
    }

    fn value(&mut self, depth: u8) -> String {
        if depth == 0 || self.0.random_bool(0.25) {
            let atoms = "0|1|2|3|held|other|held|other|nil|true|false|'1'|ARGV [ 1 ]|# KEYS|# ARGV|\
                         9007199254740992|redis . status_reply ( 'OK' )";
            return self.pick(&Vec::from_iter(atoms.split('|'))).into();
        }
        let [a, b] = [(); 2].map(|()| self.value(depth - 1));
        match self.0.random_range(0..12) {
            0 => format!("( {a} )"),
            1 => format!("{} {a}", self.pick(&["not", "not", "-"])),
            2 => format!("tonumber ( {a} )"),
            3 => format!("{} [ {a} ]", self.pick(&["KEYS", "ARGV"])),
            4 | 5 => format!("redis . {} ( 'get' , {a} )", self.pick(&["call", "pcall"])),
            6..9 => format!("{a} {} {b}", self.pick(&["==", "~=", "and", "or"])),
            _ => format!("{a} {} {b}", self.pick(&["<", "<=", ">", ">=", "+", "-"])),
        }
    }

    /// Changes up to two tokens, and lays the text out over random lines.
    fn disturb(&mut self, text: &str) -> String {
        let mut tokens = Vec::from_iter(text.split(' ').filter(|token| !token.is_empty()));
        let swaps = SWAPS.map(|line| Vec::from_iter(line.split('|')));
        for _ in 0..self.0.random_range(0..3) {
            let at = self.0.random_range(0..tokens.len());
            if let Some(swaps) = swaps.iter().find(|swaps| swaps.contains(&tokens[at])) {
                let (old, new) = (tokens[at], self.pick(swaps));
                // Changing every use of a name keeps more scripts valid.
                let places = if self.0.random() {
                    at..at + 1
                } else {
                    0..tokens.len()
                };
                let same = tokens[places].iter_mut().filter(|token| **token == old);
                same.for_each(|token| *token = new);
            }
        }
        let gaps = [
            " ",
            " ",
            " ",
            "\t",
            "\n",
            "\r\n",
            " --[[ end ]]",
            " -- end\n",
        ];
        // Lua refuses a call whose arguments start on a new line.
        let mut gap_before = |token| if token == "(" { " " } else { self.pick(&gaps) };
        String::from_iter(tokens.iter().flat_map(|&token| [gap_before(token), token]))
    }

    fn text(&mut self) -> &'static [u8] {
        if self.0.random_bool(0.8) {
            b"1"
        } else {
            self.pick(&TEXTS)
        }
    }

    fn texts(&mut self) -> Vec<&'static [u8]> {
        let count = self.pick(&[0, 1, 2, 2, 2, 2, 2, 3, 3, 3, 9, 40]);
        Vec::from_iter((0..count).map(|_| self.text()))
    }

    fn reply(&mut self) -> Reply {
        match self.0.random_range(0..10) {
            0..6 => Reply::bulk(self.text()),
            6..9 => self.pick(&[
                Reply::Null,
                Reply::OK,
                Reply::Integer(1),
                Reply::Integer(-2),
            ]),
            _ => self.pick(&[
                Reply::error(WRONGTYPE),
                Reply::error("NOPERM No permissions to access a key"),
                Reply::status("string"),
                Reply::Integer((1 << 53) + 1),
                Reply::Integer(i64::MIN),
                Reply::Double(1.0),
                Reply::NullArray,
                Reply::bulks(["1"]),
                Reply::Map(vec![(Reply::bulk("ok"), Reply::bulk("1"))]),
            ]),
        }
    }
}

/// The reply, and the commands sent, when commands get `replies` in turn.
fn trace(replies: &[Reply], run: impl FnOnce(&mut Call) -> Reply) -> (Reply, Vec<Reply>) {
    let (mut sent, mut replies) = (Vec::new(), replies.iter().cycle());
    let reply = run(&mut |command| {
        sent.push(Reply::bulks(command));
        replies.next().unwrap().clone()
    });
    (reply, sent)
}

#[test]
fn usual_spellings_run_without_the_vm() {
    let scripts = scripts();
    for shape in SHAPES {
        for (get, action) in GETS.into_iter().cycle().zip(ACTIONS) {
            let spaced = spell(shape, get, action);
            let marks = ["(", ")", "[", "]", ".", ",", ";", "+", "#", "==", "~="];
            let tight = marks.iter().fold(spaced.clone(), |text, mark| {
                text.replace(&format!(" {mark}"), mark)
                    .replace(&format!("{mark} "), mark)
            });
            for body in [spaced, tight] {
                let script = scripts.compile(body.as_bytes()).expect(&body);
                let (_, sent) = trace(&[Reply::bulk("me"), Reply::Integer(1)], |call| {
                    let budget = &mut Budget::default();
                    scripts.run(&script, &[b"k"], &[b"me", b"9"], budget, call)
                });
                assert_eq!(sent.len(), 2, "{body}");
                assert!(scripts.vm.borrow().is_none(), "{body}");
            }
        }
    }
}

/// Set `LEASEHOLD_SCRIPT_CASES` for a longer run.
#[test]
fn both_paths_agree() {
    let cases = std::env::var("LEASEHOLD_SCRIPT_CASES").map_or(3000, |n| n.parse().unwrap());
    let (fast, slow) = (scripts(), scripts());
    let [mut refused, mut finished, mut taken_over] = [0; 3];
    for seed in 0..cases {
        let mut random = Generator(Pcg64::seed_from_u64(seed));
        let text = if seed % 2 == 0 {
            random.spelling()
        } else {
            random.program()
        };
        let body = random.disturb(&text);
        let Ok(script) = fast.compile(body.as_bytes()) else {
            continue;
        };
        let Some(native) = script.native() else {
            refused += 1;
            continue;
        };
        for _ in 0..8 {
            let (keys, args) = (random.texts(), random.texts());
            let replies = [(); 5].map(|()| random.reply());
            let expected = trace(&replies, |call| {
                interpret(&slow, &script, [&keys, &args], call)
            });
            let found = trace(&replies, |call| {
                fast.run(&script, &keys, &args, &mut Budget::default(), call)
            });
            assert_eq!(
                found, expected,
                "seed {seed}: {body}\n{keys:?} {args:?} {replies:?}"
            );

            trace(&replies, |call| {
                let alone = native.run([&keys, &args], &Replies::default(), &fast.meter, call);
                *alone.map_or(&mut taken_over, |_| &mut finished) += 1;
                Reply::Null
            });
        }
    }
    let counts = format!("{refused} refused, {finished} finished, {taken_over} taken over");
    println!("{counts}");
    assert!(
        refused > cases / 50 && finished > cases && taken_over > cases,
        "{counts}"
    );
}

#[test]
fn the_interpreter_takes_over_without_sending_a_command_twice() {
    let scripts = scripts();
    let body = "local sum = 0
        for _, key in ipairs(KEYS) do sum = sum + redis.call('incr', key) end return sum";
    let script = scripts.compile(body.as_bytes()).unwrap();
    for count in [COMMANDS, COMMANDS + 1] {
        let (reply, sent) = trace(&[Reply::Integer(1)], |call| {
            let keys = vec![&b"k"[..]; count];
            scripts.run(&script, &keys, &[], &mut Budget::default(), call)
        });
        assert_eq!((reply, sent.len()), (Reply::count(count), count));
        assert_eq!(scripts.vm.borrow().is_some(), count > COMMANDS);
    }
}

#[test]
fn a_status_equals_only_itself() {
    check(
        "
        return redis.call('ok') == redis.call('ok') => $-1
        local status = redis.call('ok') return status == status => :1
        return redis.call('ok') == 'OK' => $-1
        ",
    );
}

#[test]
fn near_misses_are_not_accepted() {
    let scripts = scripts();
    let many_locals = "local a = 1 ".repeat(13);
    for body in [
        "return 1.5",
        "return 1, 2",
        "return '\\49'",
        "return #KEYS[1]",
        "return - 2 ^ 2",
        "return tonumber('10', 16)",
        "return redis.call('type', 'k').ok",
        "return redis.status_reply('FINE')",
        "redis.setresp(3) return true",
        "held = 1",
        "local a, b = 1 return b",
        "local a = 1 a += 1 return a",
        "local a = 1 local b = a (a)",
        "local KEYS = 'k' return #KEYS",
        "local tonumber = 1 return tonumber(1)",
        "if true then local a = 1 end return a",
        "for _, key in ipairs(KEYS) do end return key",
        "for _, key in ipairs(KEYS) do break end",
        "for _, a in ipairs(KEYS) do for _, b in ipairs(KEYS) do end end",
        "redis.call('del', 1, 2, 3, 4, 5, 6, 7, 8)",
        &many_locals,
    ] {
        let script = scripts.compile(body.as_bytes()).expect(body);
        assert!(script.native().is_none(), "{body}");
    }
}
