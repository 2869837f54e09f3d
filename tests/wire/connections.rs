//! Handshakes, passwords and pipelines.

use std::net::Shutdown;

use crate::client::{Scene, request};

#[test]
fn nothing_works_before_auth() {
    let scene = Scene::new(&["--password", "sesame"]);
    scene.client().expect(
        "GET k => -NOAUTH Authentication required.
         HELLO 3 => -NOAUTH HELLO must be called...
         AUTH wrong => -WRONGPASS...
         AUTH admin sesame => -WRONGPASS...
         HELLO 3 AUTH default wrong => -WRONGPASS...
         PING => -NOAUTH...
         AUTH sesame => +OK
         PING => +PONG
         RESET => +RESET
         PING => -NOAUTH...
         HELLO 3 AUTH default sesame SETNAME me => %[server redis version 7.2.4 proto :3 id...
         CLIENT GETNAME => me",
    );
}

#[test]
fn auth_lifts_the_size_limit_for_the_rest_of_its_pipeline() {
    let scene = Scene::new(&["--password", "sesame"]);
    let large = request(&["SET", "k", &"v".repeat(100_000)]);
    let mut client = scene.client();
    client.write([request(&["AUTH", "sesame"]), large.clone()].concat());
    assert_eq!([client.reply(), client.reply()], ["+OK", "+OK"]);

    let mut stranger = scene.client();
    stranger.write(&large[..40]);
    assert!(stranger.reply().contains("send AUTH first"));
    stranger.await_close();
}

#[test]
fn a_pipeline_is_answered_in_order_even_if_it_is_all_sent_before_any_is_read() {
    let scene = Scene::new(&[]);
    let mut client = scene.client();
    client.write(request(&["INCR", "n"]).repeat(100_000));
    client.0.get_mut().shutdown(Shutdown::Write).unwrap();
    for count in 1..=100_000 {
        assert_eq!(client.reply(), format!(":{count}"));
    }
    assert_eq!(client.await_close(), 0);
}

#[test]
fn quit_answers_and_runs_nothing_more() {
    let scene = Scene::new(&[]);
    let mut client = scene.client();
    client.expect("SET lock me => +OK");
    client.write("QUIT\r\nDEL lock\r\n");
    assert_eq!((client.reply(), client.await_close()), ("+OK".into(), 0));
    scene.client().expect("GET lock => me");
}

#[test]
fn databases_are_separate() {
    Scene::new(&[]).client().expect(
        "SET k zero => +OK
         SELECT 15 => +OK
         SET k last NX => +OK
         FLUSHDB => +OK
         SELECT 16 => -ERR DB index is out of range
         SELECT 0 => +OK
         SCAN 0 => [0 [k]]
         DBSIZE => :1",
    );
}

#[test]
fn what_is_not_offered_is_refused_in_the_words_that_clients_look_for() {
    Scene::new(&[]).client().expect(
        "SENTINEL MASTERS => -ERR unknown command 'SENTINEL'...
         CLUSTER SLOTS => -ERR This instance has cluster support disabled: start Leasehold with --cluster-mode
         CLIENT MAINT_NOTIFICATIONS ON => -ERR unknown subcommand...
         HELLO 4 => -NOPROTO...
         CONFIG SET maxmemory 1 => -ERR Unknown option...",
    );
}

#[test]
fn command_describes_the_command_list() {
    Scene::new(&[]).client().expect(
        "COMMAND INFO get nothing => [[get :2 [+readonly] :1 :1 :1 [+@read +@string +@fast] [] \
         [[flags [+RO +access] begin_search [type index spec [index :1]] \
         find_keys [type range spec [lastkey :0 keystep :1 limit :0]]]] []] nil]
         COMMAND DOCS lpop => [lpop [summary Takes elements from the front. group list arguments \
         [[name key type key] [name count type string flags [+optional]]]]]",
    );
}

#[test]
fn a_killed_client_loses_its_subscription_and_keeps_its_lock() {
    let scene = Scene::new(&[]);
    let (mut holder, mut operator) = (scene.client(), scene.client());
    let id = holder.call("CLIENT ID").replace(':', "");
    holder.expect(
        "CLIENT SETNAME holder => +OK \n SET k me => +OK \n SUBSCRIBE c => [subscribe c :1]",
    );
    assert!(
        operator
            .call("CLIENT LIST TYPE pubsub")
            .contains(" name=holder ")
    );
    operator.expect(&format!(
        "CLIENT KILL ID {id} => :1 \n PUBSUB NUMSUB c => [c :0] \n GET k => me"
    ));
    assert_eq!(holder.await_close(), 0);
}

#[test]
fn start_wait_answers_loading_until_it_is_over() {
    let scene = Scene::new(&["--start-wait", "30s"]);
    let mut client = scene.client();
    scene.await_info("loading_eta_seconds:30");
    scene.advance(29_999);
    client.expect("SET k v NX => -LOADING... \n PING => -LOADING...");
    scene.advance(1);
    client.expect("SET k v NX => +OK");
    scene.await_info("loading:0");
}
