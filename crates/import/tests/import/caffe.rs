use tk_import::{Network, read_caffe_blob, read_tensor};
use tk_ir::Tensor;

use crate::{assert_close, data, lowered};

pub fn file(name: &str) -> Vec<u8> {
    std::fs::read(data("caffe").join(name)).unwrap()
}

fn tensor(name: &str) -> Tensor {
    read_tensor(file(&format!("{name}.pb")).into()).unwrap().1
}

#[test]
fn the_sampler_matches_opencv() {
    let network = Network::from_caffe(&file("deploy.prototxt"), Some(file("weights.caffemodel").into())).unwrap();
    assert_eq!(network.outputs, ["rest", "prob"]);
    for (name, found) in network.outputs.iter().zip(tk_reference::run(&lowered(&network), &[tensor("data")]).unwrap()) {
        assert_close(&found, &tensor(name), name);
    }
}

#[test]
fn made_up_weights_give_finite_results() {
    let network = Network::from_caffe(&file("deploy.prototxt"), None).unwrap();
    let outputs = tk_reference::run(&lowered(&network), &[tensor("data")]).unwrap();
    assert!(outputs.iter().flat_map(Tensor::to_f32).all(f32::is_finite));
}

#[test]
fn the_old_spelling_reads_and_training_layers_are_left_out() {
    let deploy = "\u{feff}input: 'x' input_dim: [1, 1, 1, 2]\r\nlayers { name: 'a' type: RELU bottom: 'x' top: 'x' }\r\n\
                  layers: { type: SOFTMAX_LOSS bottom: 'x' top: 'loss' include { phase: TRAIN } } # the end";
    let graph = lowered(&Network::from_caffe(deploy.as_bytes(), None).unwrap());
    assert_eq!(
        tk_reference::run(&graph, &[Tensor::new([1, 1, 1, 2], vec![-1f32, 2.0])]).unwrap()[0].to_f32(),
        [0.0, 2.0]
    );
}

#[test]
fn faults_are_named() {
    let text = String::from_utf8(file("deploy.prototxt")).unwrap();
    let refusal = |from: &str, to: &str| {
        Network::from_caffe(text.replace(from, to).as_bytes(), Some(file("weights.caffemodel").into()))
            .unwrap_err()
            .to_string()
    };
    assert_eq!(
        refusal("\"Softmax\"", "\"Python\""),
        "node \"prob\" (Python): unsupported: the Caffe layer type \"Python\""
    );
    assert!(refusal("group: 2", "groups: 2").ends_with("unsupported: the field \"groups\""));
    assert!(
        refusal("num_output: 5", "num_output: 6")
            .ends_with("its blob 0 has 540 numbers, but the deploy file needs [6, 108]")
    );
    assert_eq!(refusal("\"sampler\"", "\"sampler"), "the deploy file: line 2: a quote is not closed");
}

#[test]
fn a_mean_image_reads() {
    let blob = [&[8, 1, 16, 1, 24, 1, 32, 2, 42, 8][..], &1f32.to_le_bytes(), &2f32.to_le_bytes()].concat();
    assert_eq!(read_caffe_blob(blob.into()).unwrap(), Tensor::new([1, 1, 1, 2], vec![1f32, 2.0]));
}

#[test]
fn a_local_norm_within_a_channel_averages_over_the_padded_square_with_an_alpha_of_one() {
    let deploy = "input: 'x' input_dim: [1, 1, 1, 2] layer { type: 'LRN' bottom: 'x' top: 'y' \
                  lrn_param { local_size: 3 beta: 1 norm_region: WITHIN_CHANNEL } }";
    let graph = lowered(&Network::from_caffe(deploy.as_bytes(), None).unwrap());
    let found = tk_reference::run(&graph, &[Tensor::new([1, 1, 1, 2], vec![1f32, 2.0])]).unwrap();
    assert_close(&found[0], &Tensor::new([1, 1, 1, 2], vec![9f32 / 14.0, 18.0 / 14.0]), "y");
}
